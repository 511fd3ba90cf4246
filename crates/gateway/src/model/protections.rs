//! What each runtime enforces. Start-up refuses flags by this table, and the manual prints it.

use toolgate_protocol::plan::Restriction;

use super::runtime::RuntimeSpec;
use super::settings::Settings;
use crate::base::error::StartError;
use Level::{Absent as NO, Enforced as YES};

/// The runtimes, as far as their protections differ.
pub const COLUMNS: [&str; 6] =
    ["`sandbox`", "`landlock`", "`docker:`, `podman:`", "`k8s:`", "attached", "`host`"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Enforced,
    /// Enforced, apart from the gap that the text describes.
    Except(&'static str),
    /// Depends on something that toolgate does not control, so toolgate does not claim it.
    DependsOn(&'static str),
    Absent,
}

pub struct Protection {
    pub name: &'static str,
    /// One level for each of the [`COLUMNS`].
    pub levels: [Level; 6],
    /// Present if the level is another for a separate sandbox with `root`.
    pub with_root: Option<Level>,
    /// Tells whether the settings ask for this protection. `None` for one that needs no flag.
    is_asked: Option<fn(&Settings) -> bool>,
}

const PLUGIN: Level = Level::DependsOn("the network plugin");
const KNOWN_PORTS: Level =
    Level::Except("only by name, on a port that is listed, or else on 22, 80 and 443");
const MEASURED: Level = Level::Except("by measuring, so a command can overshoot");
const TARGET: Level = Level::DependsOn("the target");

pub static PROTECTIONS: [Protection; 23] = [
    by_default(
        "no other files of yours",
        [YES, Level::Except("their modes and times can be changed"), YES, YES, TARGET, NO],
    )
    .with_root(Level::Except(
        "unless the engine is rootless, an escape from the container is root on its machine",
    )),
    by_default("no network", [YES, YES, YES, PLUGIN, TARGET, NO]),
    by_default("none of your variables", [YES, YES, YES, YES, TARGET, NO]),
    by_default(
        "no other processes",
        [
            YES,
            Level::Except("they can be listed and reniced, and before Linux 6.12 signalled"),
            YES,
            YES,
            TARGET,
            NO,
        ],
    ),
    by_default("no capabilities", [YES, YES, YES, YES, TARGET, NO]).with_root(NO),
    by_default("`.env` hidden, git hooks and config read-only", [YES, NO, YES, NO, NO, NO]),
    by_default("the settings of editors and agents read-only", [YES, NO, YES, NO, NO, NO]),
    flag("--read-only", |s| s.restriction == Restriction::ReadOnly, [YES; 6]).with_root(NO),
    flag("--confine-reads", |s| s.restriction == Restriction::ConfinedReads, [YES; 6])
        .with_root(NO),
    flag(
        "a rule that denies write, for commands",
        |s| s.commands_cannot_write,
        [YES, YES, YES, NO, NO, NO],
    )
    .with_root(NO),
    flag(
        "--draft",
        |s| s.draft_name.is_some(),
        [YES, YES, YES, YES, Level::Except("only over ssh"), NO],
    ),
    flag("--hide", |s| !s.hide.is_empty(), [YES, NO, YES, NO, NO, NO]),
    flag(
        "--mount",
        |s| !s.mounts.is_empty(),
        [YES, Level::Except("with no DEST"), YES, NO, NO, NO],
    )
    .with_root(NO),
    flag(
        "--allow-net",
        |s| !s.network.allow.is_empty() || !s.network.presets.is_empty(),
        [YES, NO, YES, PLUGIN, NO, NO],
    ),
    flag(
        "allowed hosts, for programs that use no proxy",
        |_| false,
        [
            Level::Except("on a kernel without nftables, as in a container"),
            NO,
            KNOWN_PORTS,
            Level::Except("as in a container, and only without a template"),
            NO,
            NO,
        ],
    ),
    flag("--secret", |s| !s.network.secrets.is_empty(), [YES, NO, YES, YES, NO, NO]),
    flag("--host-port", |s| !s.network.host_ports.is_empty(), [YES, NO, YES, YES, NO, NO]),
    flag("--publish", |s| !s.network.publish.is_empty(), [YES, NO, YES, YES, YES, NO]),
    flag("--memory", |s| s.limits.memory.is_some(), [YES, YES, YES, YES, NO, NO]),
    flag("--cpus", |s| s.limits.cpus.is_some(), [YES, YES, YES, YES, NO, NO]),
    flag("--pids", |s| s.limits.pids.is_some(), [YES, YES, YES, NO, NO, NO]),
    flag(
        "--user",
        |s| s.user.is_some(),
        [NO, NO, YES, YES, Level::Except("only in containers"), NO],
    )
    .with_root(Level::Except("only as the default, since a call can name any user")),
    flag(
        "a separate sandbox's `disk`",
        |s| s.sandbox_spec().is_some_and(|spec| spec.disk.is_some()),
        [
            MEASURED,
            MEASURED,
            Level::DependsOn("the engine's storage driver"),
            Level::Except("the pod is evicted, some seconds late"),
            NO,
            NO,
        ],
    ),
];

const fn by_default(name: &'static str, levels: [Level; 6]) -> Protection {
    Protection { name, levels, with_root: None, is_asked: None }
}

const fn flag(
    name: &'static str,
    is_asked: fn(&Settings) -> bool,
    levels: [Level; 6],
) -> Protection {
    Protection { name, levels, with_root: None, is_asked: Some(is_asked) }
}

impl Protection {
    const fn with_root(self, level: Level) -> Self {
        Self { with_root: Some(level), ..self }
    }
    fn level(&self, runtime: &RuntimeSpec) -> Level {
        self.levels[match runtime {
            RuntimeSpec::Sandbox => 0,
            RuntimeSpec::Landlock => 1,
            RuntimeSpec::Container { .. } => 2,
            RuntimeSpec::Pod { .. } => 3,
            RuntimeSpec::Host => 5,
            _ => 4,
        }]
    }
}

pub(crate) fn takes_flag(runtime: &RuntimeSpec, flag: &str) -> bool {
    let is_remote = matches!(runtime, RuntimeSpec::Ssh { .. } | RuntimeSpec::RunningPod { .. });
    let listed = PROTECTIONS.iter().find(|protection| protection.name == flag);
    listed.is_some_and(|protection| protection.level(runtime) != NO)
        && !(flag == "--user" && is_remote)
        && !(flag == "--draft"
            && runtime.is_attached()
            && !matches!(runtime, RuntimeSpec::Ssh { .. }))
}

/// Fails if `settings` use a flag that `runtime` cannot enforce, so that no flag is silently ignored.
pub(crate) fn check(runtime: &RuntimeSpec, settings: &Settings) -> Result<(), StartError> {
    let mut asked =
        PROTECTIONS.iter().filter(|p| p.is_asked.is_some_and(|is_asked| is_asked(settings)));
    let has_root = settings.sandbox_spec().is_some_and(|spec| spec.root);
    let is_lacking =
        |it: &&Protection| !takes_flag(runtime, it.name) || (has_root && it.with_root == Some(NO));
    asked.find(is_lacking).map_or(Ok(()), |lacking| {
        let with_root = if has_root { ", with root," } else { "" };
        let message = format!("the runtime {runtime}{with_root} cannot enforce {}", lacking.name);
        Err(StartError::new(message).hint("use another runtime, or do without it"))
    })
}

/// The default protections that `runtime` lacks, or enforces only in part.
pub(crate) fn not_enforced(runtime: &RuntimeSpec) -> Vec<String> {
    gaps(|protection| protection.level(runtime))
}

/// The default protections that `root` takes away.
pub(crate) fn lost_to_root() -> Vec<String> {
    gaps(|protection| protection.with_root.unwrap_or(YES))
}

fn gaps(level: impl Fn(&Protection) -> Level) -> Vec<String> {
    let describe_gap = |protection: &Protection| {
        let name = protection.name.replace('`', "");
        match level(protection) {
            YES => None,
            Level::Except(gap) => Some(format!("{name} (but {gap})")),
            Level::DependsOn(what) => Some(format!("{name} (up to {what})")),
            NO => Some(name),
        }
    };
    PROTECTIONS
        .iter()
        .filter(|protection| protection.is_asked.is_none())
        .filter_map(describe_gap)
        .collect()
}
