//! Tables of settings, and of the plan that each must give on a made-up machine.
//!
//! Paths are written as a user would: `~` is the machine's home, and `~/project` is the current folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use toolgate_protocol::plan::{Access, Mask, MaskRule, Restriction, Select, Source};

use super::{Machine, Planned, Preparation, make, tracked_tree};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{HostAccess, Role, Settings, WorkspaceSpec};
use crate::model::tree::{Bounds, Tracking};

const ISOLATING: [&str; 3] = ["sandbox", "landlock", "docker:image"];

struct Fixture {
    machine: Machine,
    folder: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let home = folder.path().canonicalize().unwrap();
        for path in ["project/src/deep", "project/.git/hooks", "data", ".m2", ".config/toolgate"] {
            fs::create_dir_all(home.join(path)).unwrap();
        }
        fs::write(home.join("project/.git/HEAD"), "ref: refs/heads/main\n").unwrap();
        symlink(home.join("data"), home.join("project/link")).unwrap();
        let machine = Machine {
            variables: [("FROM_HOST".into(), "value".into())].into(),
            folder: home.join("project"),
            user: 1000,
            group: 1000,
            config_folder: Some(home.join(".config/toolgate")),
            state_root: home.join("state"),
            worker: home.join("state/worker"),
            nonce: 1,
            now: 1,
            home: Some(home),
        };
        Self { machine, folder }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.machine.in_home(path.as_ref())
    }

    /// With `~` for the home.
    fn short(&self, text: impl ToString) -> String {
        text.to_string().replace(self.machine.home.as_ref().unwrap().to_str().unwrap(), "~")
    }

    fn try_plan(&self, runtime: &str, settings: &Settings) -> Result<Planned, String> {
        let (runtime, lease) = (runtime.parse().unwrap(), self.path("~/state/leases/1"));
        let lease = super::needs_lease(&runtime, settings).then_some(&*lease);
        make(&runtime, settings, &self.machine, lease).map_err(|error| self.short(error.message))
    }

    #[track_caller]
    fn plan(&self, runtime: &str, flags: &str) -> Planned {
        self.try_plan(runtime, &settings(flags)).unwrap()
    }

    /// What a command finds at `path`, and how it may use it.
    fn seen(&self, planned: &Planned, path: &str) -> Option<(String, Access)> {
        let path = self.path(path);
        let around = planned.plan.view()?.uppermost().filter(|mount| path.starts_with(&mount.at));
        let mount = around.max_by_key(|mount| mount.at.iter().count())?;
        let source = match &mount.source {
            Source::Host(source) => {
                let rest = path.strip_prefix(&mount.at).unwrap();
                self.short(source.iter().chain(rest).collect::<PathBuf>().display())
            }
            other => format!("{other:?}"),
        };
        Some((source, mount.access))
    }

    /// Each path or glob that gets `mask`, after its rule's folder.
    fn masked(&self, planned: &Planned, mask: Mask) -> Vec<String> {
        let rules = planned.plan.view().unwrap().mask_rules.iter().filter(|rule| rule.mask == mask);
        let describe = |MaskRule { folder, select, .. }: &MaskRule| {
            let selected: Vec<_> = match select {
                Select::Paths(paths) => paths.iter().map(|p| p.display().to_string()).collect(),
                Select::Globs { patterns, .. } => patterns.clone(),
                _ => Vec::new(),
            };
            let folder = self.short(folder.display());
            selected.into_iter().map(move |path| format!("{folder} {path}"))
        };
        rules.flat_map(describe).collect()
    }
}

/// Settings from words that stand for flags, such as `mount=~/data read-only`.
fn settings(flags: &str) -> Settings {
    let mut settings =
        Settings { tracking: Tracking::On(Bounds::default()), ..Settings::default() };
    for flag in flags.split_whitespace() {
        match flag.split_once('=').unwrap_or((flag, "")) {
            ("workspace", "none") => settings.workspace = WorkspaceSpec::None,
            ("workspace", folder) => settings.workspace = WorkspaceSpec::Folder(folder.into()),
            ("mount", spec) => settings.mounts.push(spec.parse().unwrap()),
            ("hide", glob) => settings.hide.push(glob.into()),
            ("env", spec) => settings.env.push(spec.parse().unwrap()),
            ("key-file", path) => settings.key_files.push(path.into()),
            ("publish", port) => settings.network.publish.push(port.parse().unwrap()),
            ("host-port", port) => settings.network.host_ports.push(port.parse().unwrap()),
            ("read-only", _) => settings.restriction = Restriction::ReadOnly,
            ("confine-reads", _) => settings.restriction = Restriction::ConfinedReads,
            ("allow-git-config", _) => settings.allow_git_config = Some(true),
            ("no-undo", _) => settings.tracking = Tracking::Off,
            _ => panic!("unknown flag {flag}"),
        }
    }
    settings
}

#[test]
fn a_path_inside_shows_what_the_settings_ask_for() {
    use Access::{Read, Write};
    let fixture = Fixture::new();
    for (runtime, flags, inside, expected) in [
        ("sandbox", "", "~/project/a", Some(("~/project/a", Write))),
        ("sandbox", "", "/usr/bin/env", Some(("/usr/bin/env", Read))),
        ("sandbox", "", "/tmp", Some(("Scratch", Write))),
        ("sandbox", "read-only", "~/project/a", Some(("~/project/a", Read))),
        ("sandbox", "read-only mount=~/data:rw", "~/data", Some(("~/data", Read))),
        ("sandbox", "confine-reads", "~/project/a", Some(("~/project/a", Read))),
        ("sandbox", "confine-reads", "/usr/bin/env", None),
        ("sandbox", "workspace=none", "/workspace", Some(("Scratch", Write))),
        ("sandbox", "mount=../data", "~/data/a", Some(("~/data/a", Read))),
        ("sandbox", "mount=~/data:rw", "~/data/a", Some(("~/data/a", Write))),
        ("sandbox", "mount=~/data:/data", "/data/a", Some(("~/data/a", Read))),
        ("sandbox", "mount=~/data:/workspace/src", "~/project/src", Some(("~/data", Read))),
        ("sandbox", "mount=~/.m2", "/sandbox/home/.m2", Some(("~/.m2", Read))),
        ("sandbox", "mount=src", "~/project/src/a", Some(("~/project/src/a", Read))),
        ("landlock", "", "~/project/a", Some(("~/project/a", Write))),
        ("landlock", "", "~/data", None),
        ("docker:image", "", "/workspace/a", Some(("~/project/a", Write))),
        ("docker:image", "", "/usr/bin/env", None),
        ("docker:image", "mount=src", "/workspace/src", Some(("~/project/src", Read))),
        (
            "docker:image",
            "workspace=none",
            "/workspace",
            Some(("~/state/leases/1/workspace", Write)),
        ),
    ] {
        let seen = fixture.seen(&fixture.plan(runtime, flags), inside);
        let expected = expected.map(|(source, access)| (source.to_owned(), access));
        assert_eq!(seen, expected, "{inside} in {runtime} with {flags:?}");
    }
}

#[test]
fn a_mask_is_planned_only_with_the_settings_that_call_for_it() {
    use Mask::{Hidden, ReadOnly};
    let fixture = Fixture::new();
    for (runtime, with, without, mask, path) in [
        ("sandbox", "", "workspace=none", Hidden, "~/project /.env"),
        ("sandbox", "hide=*.pem", "", Hidden, "~/project *.pem"),
        ("sandbox", "hide=~/project/src/a", "", Hidden, "~/project /src/a"),
        ("sandbox", "hide=/workspace/src/a", "", Hidden, "~/project /src/a"),
        ("sandbox", "hide=*.pem mount=~/data", "hide=*.pem", Hidden, "~/data *.pem"),
        ("sandbox", "key-file=src/deep", "", Hidden, "~/project src/deep"),
        ("sandbox", "workspace=~", "", Hidden, "~ state"),
        ("sandbox", "workspace=~", "", Hidden, "~ .config/toolgate"),
        ("sandbox", "allow-git-config", "read-only", ReadOnly, "~/project .git/hooks"),
        ("sandbox", "", "allow-git-config", ReadOnly, "~/project .git/config"),
        ("sandbox", "mount=src/deep", "mount=src/deep:rw", ReadOnly, "~/project src/deep"),
        ("docker:image", "hide=*.pem", "", Hidden, "/workspace *.pem"),
        ("docker:image", "", "allow-git-config", ReadOnly, "/workspace .git/config"),
    ] {
        let has =
            |flags| fixture.masked(&fixture.plan(runtime, flags), mask).contains(&path.into());
        assert_eq!((has(with), has(without)), (true, false), "{path} in {runtime}");
    }
}

#[test]
fn what_cannot_be_enforced_is_refused_with_its_cause() {
    let fixture = Fixture::new();
    for (runtime, accepted, refused, cause) in [
        ("sandbox", "workspace=~/data", "workspace=/", "cannot have all of / as its workspace"),
        ("sandbox", "workspace=~/data", "workspace=~/gone", "cannot use the workspace"),
        ("sandbox", "mount=~/data", "mount=link", "is a link that the agent can change"),
        ("sandbox", "mount=~/data:/data", "mount=~/data:/proc/a", "needs /proc/a for itself"),
        ("sandbox", "mount=~/.config", "mount=~/.config/toolgate", "holds toolgate's own state"),
        ("sandbox", "key-file=src", "key-file=link", "leads to toolgate's config or keys"),
        ("sandbox", "hide=~/project/*", "hide=~/project", "would hide all of ~/project"),
        ("sandbox", "env=FROM_HOST", "env=UNSET", "--env UNSET: it is not set here"),
        ("sandbox", "publish=3000", "publish=3000 host-port=3000", "both published and the host's"),
        ("landlock", "", "hide=*.pem", "cannot enforce --hide"),
        ("landlock", "mount=~/data", "mount=~/data:/data", "cannot show a mount at another place"),
        ("landlock", "mount=src:rw", "mount=src", "read-only inside a writable folder"),
        ("landlock", "", "workspace=~", "cannot hide ~/state"),
        ("docker:image", "mount=~/data:/workspace/src", "mount=~/data:/workspace/new", "not exist"),
        ("k8s:image", "", "workspace=~/project", "has an empty workspace of its own"),
        ("ssh:box", "workspace=/there", "workspace=none", "cannot be without its files"),
        ("host", "", "mount=~/data", "cannot enforce --mount"),
    ] {
        fixture.plan(runtime, accepted);
        let error = fixture.try_plan(runtime, &settings(refused)).err().unwrap_or_default();
        assert!(error.contains(cause), "{refused} in {runtime}: {error:?}");
    }
}

#[test]
fn the_home_folder_is_a_workspace_only_if_it_is_named() {
    let mut fixture = Fixture::new();
    fixture.machine.folder = fixture.path("~");
    fixture.plan("sandbox", "workspace=.");
    let error = fixture.try_plan("sandbox", &settings("")).err().unwrap();
    assert_eq!(error, "~ holds your home folder, so it is no default workspace");
}

#[test]
fn a_host_variable_goes_in_only_if_it_is_named() {
    let fixture = Fixture::new();
    for runtime in ISOLATING {
        for (flags, value) in
            [("", None), ("env=FROM_HOST", Some("value")), ("env=FROM_HOST=own", Some("own"))]
        {
            let env = fixture.plan(runtime, flags).plan.env;
            assert_eq!(env.get("FROM_HOST").and_then(|value| value.to_str()), value, "{runtime}");
        }
    }
}

#[test]
fn planning_lists_the_folders_that_it_needs_and_creates_none() {
    fn tree(folder: &Path) -> Vec<PathBuf> {
        let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        paths.flat_map(|path| tree(&path).into_iter().chain([path])).collect()
    }
    let fixture = Fixture::new();
    let before = tree(fixture.folder.path());
    for (runtime, home) in ISOLATING.into_iter().zip(["home", "landlock-home", "container-home"]) {
        let is_home = |step: &Preparation| matches!(step, Preparation::PrivateFolder(folder) if folder.ends_with(home));
        assert!(fixture.plan(runtime, "").preparations.iter().any(is_home), "{runtime}");
    }
    assert_eq!(tree(fixture.folder.path()), before);
}

#[test]
fn the_tracked_folder_follows_the_runtime() {
    let fixture = Fixture::new();
    for (runtime, flags, expected) in [
        ("sandbox", "", Ok(("~/project", true))),
        ("docker:image", "", Ok(("~/project", true))),
        ("sandbox", "workspace=none", Ok(("sandbox 0000000000000001", false))),
        ("ssh:box", "workspace=/there", Ok(("ssh:box /there", true))),
        ("sandbox", "no-undo", Err("--no-undo keeps no copies")),
        ("sandbox", "read-only", Err("nothing can be written")),
    ] {
        let (spec, planned) = (runtime.parse().unwrap(), fixture.plan(runtime, flags));
        let tree = tracked_tree(&spec, &settings(flags), &planned, &fixture.machine);
        assert_eq!(
            tree.map(|tree| (fixture.short(tree.place), tree.is_lasting)),
            expected.map(|(place, is_lasting)| (place.to_owned(), is_lasting))
        );
    }
}

#[test]
fn a_wrapped_program_gets_its_parents_restrictions_and_none_of_its_access() {
    let fixture = Fixture::new();
    let parent =
        settings("mount=src mount=~/data:/data:rw hide=*.pem env=FROM_HOST host-port=5432");
    let planned = fixture.try_plan("sandbox", &parent).unwrap();
    let role = Role::Wrapper { env: Vec::new(), files: Vec::new(), network: Default::default() };
    let child = fixture.try_plan("sandbox", &parent.child(&planned.host, role)).unwrap();

    for (plan, is_parent) in [(&planned, true), (&child, false)] {
        assert_eq!(fixture.seen(plan, "~/project/src").unwrap().1, Access::Read);
        assert!(fixture.masked(plan, Mask::Hidden).contains(&"~/project *.pem".into()));
        assert_eq!(fixture.seen(plan, "/data").is_some(), is_parent);
        assert_eq!(plan.plan.env.contains_key("FROM_HOST"), is_parent);
        assert_eq!(!plan.network.as_ref().unwrap().now().entries.is_empty(), is_parent);
        assert_eq!(fixture.seen(plan, "/sandbox/home").unwrap().0 != "Scratch", is_parent);
    }
}

#[test]
fn a_child_in_another_runtime_drops_what_adds_access_and_keeps_its_limits() {
    let ssh: RuntimeSpec = "ssh:box".parse().unwrap();
    let mut parent = settings("mount=~/data host-port=5432 hide=*.pem read-only");
    parent.limits.pids = Some(10);
    let child = parent.child(&HostAccess::default(), Role::Attached(ssh));

    assert!(child.mounts.is_empty() && child.network.is_closed());
    assert!(child.hide.is_empty(), "the workspace that the glob is about is not there");
    assert_eq!(child.restriction, Restriction::ReadOnly);
    let error = Fixture::new().try_plan("ssh:box", &child).err().unwrap();
    assert!(error.starts_with("the runtime ssh:box cannot enforce"), "{error}");
}

#[test]
fn a_missing_config_folder_that_the_agent_could_create_is_created_first_and_hidden() {
    let fixture = Fixture::new();
    let config = fixture.path("~/.config/toolgate");
    fs::remove_dir(&config).unwrap();
    let step = Preparation::ConfigFolder(config.clone());
    assert!(!fixture.plan("sandbox", "").preparations.contains(&step));

    let planned = fixture.plan("sandbox", "workspace=~");
    assert!(planned.preparations.contains(&step) && !config.exists());
    assert!(fixture.masked(&planned, Mask::Hidden).contains(&"~ .config/toolgate".into()));
}
