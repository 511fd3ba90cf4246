//! Describes in words what tools can reach.
//!
//! A [`Reach`] is derived from the plan that built the runtime, so the description cannot disagree with
//! it.

use toolgate_protocol::network::Direct;
use toolgate_protocol::plan::{
    Access, Limits, Mask, MaskRule, Mount, Plan, Purpose, Restriction, Select, Source, View,
};

use super::network::NetworkPlan;
use crate::model::protections;
use crate::model::runtime::RuntimeSpec;

pub struct Reach {
    pub runtime: String,
    pub isolation: Isolation,
    pub cwd: String,
    /// What can be read, besides what can be written.
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Exceptions within `read` and `write`: the paths that are hidden, and those that are read-only.
    pub hidden: Vec<String>,
    pub frozen: Vec<String>,
    pub limits: Vec<String>,
    /// What tools can do that a user would not assume, each in words that go after "can".
    pub abilities: Vec<String>,
    /// The hosts that the proxy lets through.
    pub hosts: Vec<String>,
    /// The network access that there is besides `hosts`.
    pub network: String,
    /// Which connections to `hosts` work without the proxy. `None` if that is not known yet.
    pub direct: Option<Direct>,
    pub secrets: Vec<String>,
    pub published: Vec<String>,
    /// Present if the git plugin is on.
    pub protected_branches: Option<Vec<String>>,
    /// Whether this is a weaker runtime than the default that was wanted.
    pub is_fallback: bool,
    pub landlock_abi: Option<u32>,
    /// What the user might expect, and does not get.
    pub warnings: Vec<String>,
}

/// What stands between the tools and the rest of a machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Isolation {
    Ours,
    /// Only the isolation that the attached container, pod or account already has.
    AsFound,
    None,
}

impl Reach {
    /// Labelled rows for display. The caller prints the runtime and the folder itself.
    pub fn rows(&self) -> Vec<(&'static str, String)> {
        let listed = |(label, items): (_, &Vec<String>)| Some((label, list(items)?));
        let mut rows = vec![("writes", list(&self.write).unwrap_or_else(|| "nothing".into()))];
        let exceptions = [
            ("reads", &self.read),
            ("hidden", &self.hidden),
            ("frozen", &self.frozen),
            ("limits", &self.limits),
        ];
        rows.extend(exceptions.into_iter().filter_map(listed));
        rows.extend(self.abilities.iter().map(|ability| ("can", ability.clone())));
        rows.push((
            "network",
            match (list(&self.hosts), &*self.network) {
                (Some(hosts), "none") => hosts,
                (Some(hosts), rest) => format!("{hosts}; the rest is {rest}"),
                (None, rest) => rest.into(),
            },
        ));
        let connects = self.direct.map(|direct| match direct {
            Direct::All => "to those by any TCP client, or through the HTTP proxy",
            Direct::KnownPorts => {
                "to those through the HTTP proxy, or by name on a listed port (else 22, 80 and 443)"
            }
            Direct::None => "to those only through the HTTP proxy",
        });
        rows.extend(connects.map(|how| ("connects", how.into())));
        let configured = [("secrets", &self.secrets), ("publishes", &self.published)];
        rows.extend(configured.into_iter().filter_map(listed));
        rows.extend(
            self.protected_branches.as_deref().map(|branches| ("pushes", pushes(branches))),
        );
        rows
    }

    pub(crate) fn of(
        runtime: &RuntimeSpec,
        plan: &Plan,
        proxy: Option<&NetworkPlan>,
        cwd: &str,
    ) -> Self {
        let (how, own, network) = match runtime {
            RuntimeSpec::Sandbox => ("namespaces, Landlock, seccomp", None, "none"),
            RuntimeSpec::Namespaces => ("namespaces, seccomp", None, "none"),
            RuntimeSpec::Landlock => ("Landlock, seccomp", None, "none"),
            RuntimeSpec::Host => ("no isolation", Some("all that you can"), "any host"),
            RuntimeSpec::Container { .. } => {
                ("a container", Some("the container's own files"), "none")
            }
            RuntimeSpec::Pod { .. } => (
                "a pod",
                Some("the pod's own files"),
                "denied by a NetworkPolicy, if the cluster enforces those",
            ),
            _ => (
                "as found",
                Some("all that its user can there"),
                "any host that the target can reach",
            ),
        };
        let empty = View::default();
        let view = plan.view().unwrap_or(&empty);
        let (mut read, mut write) = (mounts(view, Access::Read), mounts(view, Access::Write));
        let is_users_cache =
            |mount: &Mount| matches!(mount.source, Source::Cache { lower: Some(_), .. });
        read.extend(view.mounts.iter().any(is_users_cache).then(|| "your package caches".into()));
        let own = own.map(String::from);
        let restriction = match plan.restriction {
            Restriction::None => {
                write.extend(own);
                ""
            }
            Restriction::ReadOnly => {
                read.extend(own);
                "; read-only, no commands"
            }
            Restriction::ConfinedReads => {
                read.extend(plan.view().is_none().then(|| cwd.to_owned()));
                "; read-only, no commands"
            }
        };
        let Limits { memory, cpus, pids } = plan.limits;
        let limits = [
            memory.map(|bytes| format!("{} MiB", bytes >> 20)),
            cpus.map(|cpus| format!("{cpus} CPUs")),
            pids.map(|pids| format!("{pids} processes")),
        ];
        let inside = format!("{cwd}/");
        let short = |path: &String| path.strip_prefix(&inside).unwrap_or(path).to_owned();

        Self {
            runtime: format!("{runtime} ({how}{restriction})"),
            isolation: match runtime {
                RuntimeSpec::Host => Isolation::None,
                _ if runtime.is_attached() => Isolation::AsFound,
                _ => Isolation::Ours,
            },
            cwd: cwd.to_owned(),
            read,
            write,
            hidden: masked(plan, Mask::Hidden).iter().map(short).collect(),
            frozen: masked(plan, Mask::ReadOnly)
                .iter()
                .map(|path| short(path) + &exceptions(view, path))
                .collect(),
            limits: limits.into_iter().flatten().collect(),
            abilities: (protections::gaps(runtime, plan.default_user.is_some()).into_iter())
                .map(|gap| gap.ability)
                .collect(),
            hosts: proxy.map(NetworkPlan::hosts).unwrap_or_default(),
            network: network.into(),
            direct: None,
            secrets: proxy.map(NetworkPlan::secret_uses).unwrap_or_default(),
            published: Vec::new(),
            protected_branches: None,
            landlock_abi: None,
            is_fallback: false,
            warnings: Vec::new(),
        }
    }
}

/// Names the paths that stay writable in the frozen folder `path`.
fn exceptions(view: &View, path: &str) -> String {
    let inside = view.unmasked.iter().filter_map(|inner| inner.strip_prefix(path).ok()?.to_str());
    let names = inside.collect::<Vec<_>>().join(" and ");
    if names.is_empty() { names } else { format!(" (but not {names})") }
}

fn mounts(view: &View, access: Access) -> Vec<String> {
    let mut mounts: Vec<&Mount> = view.uppermost().filter(|m| m.access == access).collect();
    mounts.sort_by_key(|mount| std::cmp::Reverse(mount.purpose as u8));

    let mut names = Vec::new();
    for mount in mounts {
        let name = match (mount.purpose, &mount.source) {
            (Purpose::System, _) => "system folders".to_owned(),
            (Purpose::Toolchain, _) => "the toolchains on PATH".to_owned(),
            (Purpose::Private, _) => "private home and temporary folders".to_owned(),
            (Purpose::Skills, _) => "the skills".to_owned(),
            (_, Source::Host(path)) => path.display().to_string(),
            (_, Source::Overlay { .. }) => continue,
            _ => format!("an empty {}", mount.at.display()),
        };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

pub(crate) fn masked(plan: &Plan, mask: Mask) -> Vec<String> {
    let list = |MaskRule { folder, select, .. }: &MaskRule| {
        let place = folder.display();
        match select {
            Select::Paths(paths) => {
                paths.iter().map(|path| folder.join(path).display().to_string()).collect()
            }
            Select::Globs { patterns, except, .. } => {
                let shown: Vec<_> = except.iter().map(|name| name.to_string_lossy()).collect();
                let but = format!(" (but not {})", shown.join(", "));
                let but = if shown.is_empty() { "" } else { &but };
                let depth = |glob: &str| if glob.starts_with('/') { "" } else { "/**/" };
                patterns.iter().map(|glob| format!("{place}{}{glob}{but}", depth(glob))).collect()
            }
            Select::UnseenWorktrees { .. } => vec!["git's records of other worktrees".into()],
            Select::AllBut(_) => vec![format!("untracked files elsewhere in {place}")],
            Select::NotWorldReadable => vec![format!("root's own files in {place}")],
        }
    };
    let mask_rules = plan.view().into_iter().flat_map(|view| &view.mask_rules);
    mask_rules.filter(|rule| rule.mask == mask).flat_map(list).collect()
}

fn pushes(protected: &[String]) -> String {
    let name = |name: &String| match &**name {
        "HEAD" => "the remote's default branch".into(),
        _ => name.clone(),
    };
    match list(&Vec::from_iter(protected.iter().map(name))) {
        Some(names) => format!("to any branch but {names}"),
        None => "to any branch: no branch is protected. The git plugin's protectedBranches can name some".into(),
    }
}

fn list(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(", "))
}
