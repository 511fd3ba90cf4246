//! What each runtime enforces. Start-up refuses flags by this table, and the manual prints it.

use toolgate_protocol::plan::Restriction;

use super::runtime::RuntimeSpec;
use super::settings::Settings;
use crate::base::error::StartError;
use Level::{Absent as NO, Enforced as YES};

/// The runtimes, as far as their protections differ.
pub const COLUMNS: [&str; 7] = [
    "`sandbox`",
    "`namespaces`",
    "`landlock`",
    "`docker:`, `podman:`",
    "`k8s:`",
    "attached",
    "`host`",
];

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
    pub levels: [Level; 7],
    /// Present if the level is another for a separate sandbox with `root`.
    pub with_root: Option<Level>,
    /// For a protection that needs no flag: what a command can do without it.
    ability: &'static str,
    /// Tells whether the settings ask for this protection. `None` for one that needs no flag.
    is_asked: Option<fn(&Settings) -> bool>,
}

const MODES: &str = "their modes and times can be changed";
const PROCESSES: &str = "they can be listed and reniced, and before Linux 6.12 signalled";
const ESCAPE: &str =
    "unless the engine is rootless, an escape from the container is root on its machine";
/// Each gap in a default protection, and what a command can do through it.
const THROUGH_GAPS: [(&str, &str); 3] = [
    (MODES, "change the modes and times of all your files"),
    (PROCESSES, "list and renice your other processes, and before Linux 6.12 signal them"),
    (
        ESCAPE,
        "become root on the engine's machine if it escapes the container, unless the engine is rootless",
    ),
];

const PLUGIN: Level = Level::DependsOn("the network plugin");
const KNOWN_PORTS: Level =
    Level::Except("only by name, on a port that is listed, or else on 22, 80 and 443");
const MEASURED: Level = Level::Except("by measuring, so a command can overshoot");
const NFTABLES: Level = Level::Except("a kernel without nftables has a container's limits");
const WITH_LANDLOCK: [Level; 7] = [YES, NO, YES, YES, YES, YES, YES];
const TARGET: Level = Level::DependsOn("the target");

pub static PROTECTIONS: [Protection; 23] = [
    by_default(
        "no other files of yours",
        "reach all your files",
        [YES, YES, Level::Except(MODES), YES, YES, TARGET, NO],
    )
    .with_root(Level::Except(ESCAPE)),
    by_default("no network", "reach any host", [YES, YES, YES, YES, PLUGIN, TARGET, NO]),
    by_default(
        "none of your variables",
        "read your environment variables",
        [YES, YES, YES, YES, YES, TARGET, NO],
    ),
    by_default(
        "no other processes",
        "see and signal your other processes",
        [YES, YES, Level::Except(PROCESSES), YES, YES, TARGET, NO],
    ),
    by_default(
        "no capabilities",
        "use any privileges that its user has",
        [YES, YES, YES, YES, YES, TARGET, NO],
    )
    .with_root(NO),
    by_default(
        "`.env` hidden, git hooks and config read-only",
        "read .env files, and change git's hooks and config",
        [YES, YES, NO, YES, NO, NO, NO],
    ),
    by_default(
        "the settings of editors and agents read-only",
        "change the settings of editors and agents",
        [YES, YES, NO, YES, NO, NO, NO],
    ),
    flag("--read-only", |s| s.restriction == Restriction::ReadOnly, WITH_LANDLOCK).with_root(NO),
    flag("--confine-reads", |s| s.restriction == Restriction::ConfinedReads, WITH_LANDLOCK)
        .with_root(NO),
    flag(
        "a rule that denies write, for commands",
        |s| s.commands_cannot_write,
        [YES, YES, YES, YES, NO, NO, NO],
    )
    .with_root(NO),
    flag(
        "--draft",
        |s| s.draft_name.is_some(),
        [YES, YES, YES, YES, YES, Level::Except("only over ssh"), NO],
    ),
    flag("--hide", |s| !s.hide.is_empty(), [YES, YES, NO, YES, NO, NO, NO]),
    flag(
        "--mount",
        |s| !s.mounts.is_empty(),
        [YES, YES, Level::Except("with no DEST"), YES, NO, NO, NO],
    )
    .with_root(NO),
    flag(
        "--allow-net",
        |s| !s.network.allow.is_empty() || !s.network.presets.is_empty(),
        [YES, YES, NO, YES, PLUGIN, NO, NO],
    ),
    flag(
        "allowed hosts, for programs that use no proxy",
        |_| false,
        [
            NFTABLES,
            NFTABLES,
            NO,
            KNOWN_PORTS,
            Level::Except("as in a container, and only without a template"),
            NO,
            NO,
        ],
    ),
    flag("--secret", |s| !s.network.secrets.is_empty(), [YES, YES, NO, YES, YES, NO, NO]),
    flag("--host-port", |s| !s.network.host_ports.is_empty(), [YES, YES, NO, YES, YES, NO, NO]),
    flag("--publish", |s| !s.network.publish.is_empty(), [YES, YES, NO, YES, YES, YES, NO]),
    flag("--memory", |s| s.limits.memory.is_some(), [YES, YES, YES, YES, YES, NO, NO]),
    flag("--cpus", |s| s.limits.cpus.is_some(), [YES, YES, YES, YES, YES, NO, NO]),
    flag("--pids", |s| s.limits.pids.is_some(), [YES, YES, YES, YES, NO, NO, NO]),
    flag(
        "--user",
        |s| s.user.is_some(),
        [NO, NO, NO, YES, YES, Level::Except("only in containers"), NO],
    )
    .with_root(Level::Except("only as the default, since a call can name any user")),
    flag(
        "a separate sandbox's `disk`",
        |s| s.sandbox_spec().is_some_and(|spec| spec.disk.is_some()),
        [
            MEASURED,
            MEASURED,
            MEASURED,
            Level::DependsOn("the engine's storage driver"),
            Level::Except("the pod is evicted, some seconds late"),
            NO,
            NO,
        ],
    ),
];

const fn by_default(name: &'static str, ability: &'static str, levels: [Level; 7]) -> Protection {
    Protection { name, ability, levels, with_root: None, is_asked: None }
}

const fn flag(
    name: &'static str,
    is_asked: fn(&Settings) -> bool,
    levels: [Level; 7],
) -> Protection {
    Protection { name, ability: "", levels, with_root: None, is_asked: Some(is_asked) }
}

impl Protection {
    const fn with_root(self, level: Level) -> Self {
        Self { with_root: Some(level), ..self }
    }
    fn level(&self, runtime: &RuntimeSpec) -> Level {
        self.levels[match runtime {
            RuntimeSpec::Sandbox => 0,
            RuntimeSpec::Namespaces => 1,
            RuntimeSpec::Landlock => 2,
            RuntimeSpec::Container { .. } => 3,
            RuntimeSpec::Pod { .. } => 4,
            RuntimeSpec::Host => 6,
            _ => 5,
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

/// Something that a user would expect to hold, and that does not in full.
#[derive(Clone)]
pub(crate) struct Gap {
    /// What does not hold, such as "no network".
    pub(crate) protection: String,
    /// What follows for a tool, in words that go after "can", such as "reach any host".
    pub(crate) ability: String,
}

/// The default protections that `runtime` lacks, or enforces only in part. Some may be lost to a separate sandbox's `root`.
pub(crate) fn gaps(runtime: &RuntimeSpec, has_root: bool) -> Vec<Gap> {
    let defaults = || PROTECTIONS.iter().filter(|protection| protection.is_asked.is_none());
    let lost_to_root = defaults().filter(|_| has_root).filter_map(|it| it.gap(it.with_root?));
    defaults().filter_map(|it| it.gap(it.level(runtime))).chain(lost_to_root).collect()
}

impl Protection {
    fn gap(&self, level: Level) -> Option<Gap> {
        let (name, ability) = (self.name.replace('`', ""), self.ability);
        let (protection, ability) = match level {
            YES => return None,
            Level::Except(gap) => {
                let narrower = THROUGH_GAPS.iter().find(|(known, _)| *known == gap);
                (
                    format!("{name} (but {gap})"),
                    narrower.map_or(ability, |(_, ability)| ability).into(),
                )
            }
            Level::DependsOn(what) => {
                (format!("{name} (up to {what})"), format!("{ability}, unless {what} prevents it"))
            }
            NO => (name, ability.into()),
        };
        Some(Gap { protection, ability })
    }
}
