//! Tells a model when the sandbox is why something failed, and which flag would allow it.
//!
//! The kernel does not report what it refused, so for commands this goes by their error messages.
//! Nothing is enforced here: a missed message costs only a hint.

use std::collections::BTreeSet;
use std::path::Path;

use toolgate_protocol::call::{Exit, Obstacle, Resource};
use toolgate_protocol::launcher::REMOTE_HELPER;
use toolgate_protocol::plan::{Access, Isolation, Plan, Select, WORKSPACE_ALIAS};

use crate::model::frozen::PROJECT;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    ReadOnly,
    Frozen,
    GitConfig,
    GitHooks,
    OtherWorktrees,
    ObeyedByHost,
    GitFilter,
    Hidden,
    Denied,
    OutsideLandlock,
    Masked,
    NestedSandbox,
    /// Means something only if the message has a path that the sandbox does not show.
    Unshown,
    /// Git could not reach a remote.
    GitRemote,
    /// The remote was some other repository's, and so is no matter for the git plugin.
    GitClone,
    /// Means something only once [`Cause::refine`] has found a frozen path in the message.
    Busy,
    Network,
    Loopback,
    /// A connection to another host than the loopback was refused.
    UnknownPort,
    CargoOffline,
    NoSockets,
}

const MAX_LINE_SIZE: usize = 1024;
const MAX_MISSING: usize = 16;

/// What programs print, in lower case.
const MESSAGES: [(&str, Cause); 32] = [
    ("no such file or directory", Cause::Unshown),
    ("bwrap: no permissions to creat", Cause::NestedSandbox),
    ("bwrap: creating new namespace failed", Cause::NestedSandbox),
    ("unshare failed: operation not permitted", Cause::NestedSandbox),
    ("failed to move to new namespace", Cause::NestedSandbox),
    ("no usable sandbox", Cause::NestedSandbox),
    ("fatal: unable to access '", Cause::GitRemote),
    ("fatal: could not read from remote repository", Cause::GitRemote),
    ("fatal: could not read username", Cause::GitRemote),
    ("cloning into", Cause::GitClone),
    ("git clone", Cause::GitClone),
    ("failed to clone", Cause::GitClone),
    ("ls-remote", Cause::GitClone),
    ("read-only file system", Cause::ReadOnly),
    ("could not write config file", Cause::GitConfig),
    ("permission denied", Cause::Denied),
    ("socket: operation not permitted", Cause::Network),
    ("device or resource busy", Cause::Busy),
    ("unable to index file", Cause::Masked),
    ("external filter", Cause::GitFilter),
    ("git-lfs: not found", Cause::GitFilter),
    ("git-lfs: command not found", Cause::GitFilter),
    ("network is unreachable", Cause::Network),
    ("enetunreach", Cause::Network),
    ("temporary failure in name resolution", Cause::Network),
    ("eai_again", Cause::Network),
    ("could not resolve host", Cause::Network),
    ("offline mode", Cause::CargoOffline),
    ("could not be found in registry index", Cause::CargoOffline),
    ("connection refused", Cause::Loopback),
    ("econnrefused", Cause::Loopback),
    ("failed to connect to", Cause::Loopback),
];

impl Cause {
    fn advice(self) -> &'static str {
        match self {
            Self::ReadOnly => {
                "the sandbox allows writes only to the workspace, /tmp and ~. The user can allow \
                 another folder with --mount PATH:rw"
            }
            Self::Frozen => {
                "the workspace is read-only, because a rule denies write or a mount makes it so. Commands can write to ~ and $TMPDIR"
            }
            Self::GitConfig => {
                "the sandbox keeps the repository's config read-only. Use `git -c` or `git config \
                 --global`; or the user can allow it with --allow-git-config"
            }
            Self::ObeyedByHost | Self::Busy => {
                "the sandbox keeps files that editors and agents on the host obey read-only, such as \
                 .claude and .vscode. The user can allow one with --unfreeze PATH"
            }
            Self::OtherWorktrees => {
                "the sandbox does not show the user's other worktrees, and protects git's records of them"
            }
            Self::GitFilter => {
                "git stopped, since without this filter it would commit the wrong bytes. If the \
                 filter's program is missing here, the user can show it with --mount PATH"
            }
            Self::GitHooks => "the sandbox keeps git's hooks read-only, since they run on the host",
            Self::OutsideLandlock => {
                "the sandbox allows only the workspace, ~ and $TMPDIR, and reading system folders. \
                 The user can add another folder with --mount PATH[:rw]"
            }
            Self::Masked => "git cannot add a file that the sandbox hides, so leave that file out",
            Self::Hidden | Self::Denied => {
                "the sandbox hides .env files, keys and what --hide names. The user can show a \
                 .env file with --mount PATH"
            }
            Self::NestedSandbox => {
                "toolgate forbids nested sandboxes, and the kernel is not at fault. This is a sandbox already, so \
                 turn the program's own off, as with Chromium's --no-sandbox"
            }
            Self::Unshown => {
                "the sandbox shows only some of the host's folders. If the host has this path, the user can add it with --mount PATH"
            }
            Self::GitRemote | Self::GitClone => {
                "git has no credentials here, and no way to this repository's remotes. The user can turn on the git \
                 plugin with --tools all,git"
            }
            Self::Network => {
                "the sandbox has no network of its own, and carries only TCP. The user can allow a host or an \
                 address with --allow-net HOST"
            }
            Self::Loopback => {
                "the sandbox's localhost is its own. The user can add a port of the host's with --host-port PORT"
            }
            Self::UnknownPort => {
                "in this runtime, a program that uses no proxy reaches only the ports that are named. The user can \
                 name one with --allow-net HOST:PORT"
            }
            Self::CargoOffline => {
                "the sandbox has no network, so cargo is offline. The user can allow crates.io with --allow-net @cargo"
            }
            Self::NoSockets => {
                "the landlock runtime has no network. The user can allow it with --unsecure, or get \
                 the full sandbox and its --allow-net: see `toolgate doctor`"
            }
        }
    }

    fn is_network(self) -> bool {
        matches!(
            self,
            Self::Network
                | Self::Loopback
                | Self::UnknownPort
                | Self::CargoOffline
                | Self::NoSockets
        )
    }

    /// Narrows the cause by the path in the error message. `line` must be in lower case.
    fn refine(self, line: &str) -> Self {
        let in_git = |name| line.split_once(".git/").is_some_and(|(_, rest)| rest.contains(name));
        match self {
            Self::ReadOnly if in_git("hooks") => Self::GitHooks,
            Self::ReadOnly if in_git("config") => Self::GitConfig,
            Self::ReadOnly | Self::Busy if in_git("worktrees") => Self::OtherWorktrees,
            Self::ReadOnly | Self::Busy
                if PROJECT.iter().any(|entry| line.contains(entry.path)) =>
            {
                Self::ObeyedByHost
            }
            Self::Denied | Self::ReadOnly if line.contains(".env") => Self::Hidden,
            // These are the addresses that the worker makes up where it cannot redirect.
            Self::Loopback if line.contains("127.18.") => Self::UnknownPort,
            other => other,
        }
    }

    /// Adapts the cause to `plan`. `None` if nothing in the plan can have caused the message.
    fn under(self, plan: &Plan, is_open: bool) -> Option<Self> {
        let has_git_plugin =
            plan.tools_folder.iter().flat_map(|it| &it.launchers).any(|name| name == REMOTE_HELPER);
        if self == Self::GitRemote {
            return (!has_git_plugin && (plan.view().is_some() || plan.listeners.is_some()))
                .then_some(self);
        }
        if self.is_network() {
            return match (self, &plan.isolation) {
                (_, Isolation::Landlock(_)) => Some(Self::NoSockets),
                (Self::CargoOffline, _) => {
                    (!is_open && plan.offline_env.contains_key("CARGO_NET_OFFLINE")).then_some(self)
                }
                _ => plan.listeners.as_ref().map(|_| self),
            };
        }
        let globs =
            plan.view()?.mask_rules.iter().filter(|g| matches!(g.select, Select::Globs { .. }));
        let mut mounts = plan.view()?.mounts.iter();
        let is_frozen =
            mounts.any(|m| Some(&m.at) == plan.cwd.as_ref() && m.access == Access::Read);
        match (self, &plan.isolation) {
            (Self::Busy, _) => None,
            (Self::ReadOnly | Self::GitConfig | Self::GitHooks | Self::ObeyedByHost, _)
            | (Self::Denied, Isolation::Landlock(_))
                if is_frozen =>
            {
                Some(Self::Frozen)
            }
            (Self::Hidden | Self::Denied, Isolation::Landlock(_)) => Some(Self::OutsideLandlock),
            // The first glob rule is the one for `.env`, so any further rule comes from `--hide`.
            (Self::Denied, _) => (globs.count() > 1).then_some(Self::Hidden),
            _ => Some(self),
        }
    }
}

/// Signs of a refusal in a command's output.
#[derive(Default)]
pub(crate) struct FailureSigns {
    mentioned: BTreeSet<Cause>,
    /// The causes whose message had the form of an error report, and so is unlikely to be ordinary text.
    reported: BTreeSet<Cause>,
    /// The first few absolute paths that were said not to exist, each with whether that was such a report.
    missing: Vec<(String, bool)>,
    /// The start of a line that the next output will continue.
    unfinished: String,
}

impl FailureSigns {
    pub(crate) fn observe(&mut self, output: &str) {
        let output = std::mem::take(&mut self.unfinished) + output;
        let last_line = output.rsplit('\n').next().filter(|line| line.len() <= MAX_LINE_SIZE);
        self.unfinished = last_line.unwrap_or_default().into();
        let lower = output.to_ascii_lowercase();
        for (message, cause) in MESSAGES.into_iter().filter(|(text, _)| lower.contains(text)) {
            for (line, exact) in
                lower.lines().zip(output.lines()).filter(|(line, _)| line.contains(message))
            {
                let is_report = is_report(line, message);
                if cause == Cause::Unshown {
                    let words =
                        exact.split(|c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c));
                    let paths =
                        words.filter(|word| word.starts_with('/') && word.len() <= MAX_LINE_SIZE);
                    self.missing.extend(
                        paths
                            .take(MAX_MISSING - self.missing.len())
                            .map(|path| (path.into(), is_report)),
                    );
                    continue;
                }
                self.mentioned.insert(cause.refine(line));
                self.reported.extend(is_report.then(|| cause.refine(line)));
            }
        }
    }

    /// `from_proxy` holds the proxy's own notes. Those are certain, so they replace any guess about the network.
    /// `is_open` says whether any host is allowed by now.
    pub(crate) fn notes(
        self,
        exit: Option<&Exit>,
        mut from_proxy: Vec<String>,
        plan: &Plan,
        is_open: bool,
    ) -> Vec<String> {
        let has_failed = exit.is_some_and(|exit| exit.code != 0);
        let is_clone = self.mentioned.contains(&Cause::GitClone);
        let mut causes = if has_failed { self.mentioned } else { self.reported };
        let is_unshown = |(path, is_report): &(String, bool)| {
            (has_failed || *is_report) && is_unshown(path, plan)
        };
        causes.extend(self.missing.iter().any(is_unshown).then_some(Cause::Unshown));
        causes
            .retain(|&cause| cause != Cause::GitClone && !(cause == Cause::GitRemote && is_clone));
        let mut causes =
            BTreeSet::from_iter(causes.into_iter().filter_map(|cause| cause.under(plan, is_open)));
        // Allowing the remote's host would not help, since git would still lack the credentials.
        if causes.contains(&Cause::GitRemote) {
            from_proxy.retain(|note| !note.starts_with("blocked "));
            causes.retain(|&cause| !cause.is_network());
        }
        causes.retain(|&cause| !cause.is_network() || from_proxy.is_empty());
        let limit = exit.and_then(|exit| exit.exceeded).map(|resource| on_limit(resource, plan));
        let notes = from_proxy
            .into_iter()
            .chain(causes.into_iter().map(|cause| cause.advice().into()))
            .chain(limit);
        notes.map(|note| format!("note: {note}")).collect()
    }
}

/// Whether `line` reports `message` in the way of C, Python, Node or Rust, or is one that only git or bwrap prints.
fn is_report(line: &str, message: &str) -> bool {
    let (before, after) = line.split_once(message).unwrap_or_default();
    let has_code = before
        .strip_suffix(": ")
        .and_then(|start| start.rsplit(' ').next())
        .is_some_and(|word| ["erofs", "enoent", "eacces", "ebusy"].contains(&word));
    (before.ends_with(": ") && (after.is_empty() || after.starts_with(" (os error")))
        || (before.contains("[errno ") && before.ends_with("] "))
        || has_code
        || (before.is_empty() && (message.starts_with("fatal: ") || message.starts_with("bwrap: ")))
}

/// Whether `path` could be a file of the host that the sandbox leaves out.
fn is_unshown(path: &str, plan: &Plan) -> bool {
    let Isolation::Sandbox(view) = &plan.isolation else { return false };
    let mut shown = view
        .mounts
        .iter()
        .map(|mount| mount.at.as_path())
        .chain([WORKSPACE_ALIAS, "/proc", "/dev"].map(Path::new));
    !shown.any(|at| Path::new(path).starts_with(at)) || path.contains("/..")
}

fn on_limit(resource: Resource, plan: &Plan) -> String {
    let (limit, flag) = match resource {
        Resource::Disk => {
            let limit = plan.disk.limit.unwrap_or(0) >> 20;
            return format!(
                "the sandbox is at its disk limit of {limit} MiB. No file can be written until some are deleted"
            );
        }
        Resource::Memory => {
            (format!("{} MiB of memory", plan.limits.memory.unwrap_or(0) >> 20), "--memory")
        }
        Resource::Processes => {
            (format!("{} processes and threads", plan.limits.pids.unwrap_or(0)), "--pids")
        }
    };
    format!(
        "while this ran, the sandbox met its limit of {limit}, and the command that used the most \
         was killed. The user can raise it with {flag}"
    )
}

/// Advice on a file tool's failure, if the plan is behind it.
pub(crate) fn on_obstacle(obstacle: &Obstacle, plan: &Plan) -> Option<&'static str> {
    plan.view()?;
    match obstacle {
        Obstacle::Unmasked => Some(
            "a container cannot mask a new file, so the next call starts a new one. Send the call again",
        ),
        Obstacle::Denied if matches!(plan.isolation, Isolation::Landlock(_)) => {
            Some(Cause::OutsideLandlock.advice())
        }
        Obstacle::Denied => None,
        Obstacle::Hidden => Some(Cause::Hidden.advice()),
        Obstacle::ReadOnly { path } => Some(Cause::ReadOnly.refine(path).advice()),
        Obstacle::Missing { path } => is_unshown(path, plan).then(|| Cause::Unshown.advice()),
    }
}
