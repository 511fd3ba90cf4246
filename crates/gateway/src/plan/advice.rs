//! Tells a model when the sandbox is why something failed, and which flag would allow it.
//!
//! The kernel does not report what it refused, so for commands this goes by their error messages.
//! Nothing is enforced here: a missed message costs only a hint.

use std::collections::BTreeSet;
use std::path::Path;

use toolgate_protocol::call::{Exit, Obstacle, Resource};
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
    /// Means something only once [`Cause::refine`] has found a frozen path in the message.
    Busy,
    /// This variant and all later ones are about the network. The code relies on that order.
    Network,
    Loopback,
    CargoOffline,
    NoSockets,
}

const MAX_LINE_SIZE: usize = 1024;

/// What programs print, in lower case.
const MESSAGES: [(&str, Cause); 18] = [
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
            Self::Frozen => "a rule denies write, so commands can write only to ~ and $TMPDIR",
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
            Self::Network => {
                "the sandbox has no network but the HTTP proxy in $https_proxy, which this program \
                 did not use. The user can open a host on it with --allow-net HOST"
            }
            Self::Loopback => {
                "the sandbox's localhost is its own. The user can add a port of the host's with \
                 --host-port PORT, or another host with --allow-net HOST"
            }
            Self::CargoOffline => {
                "the sandbox has no network, so cargo is offline. The user can allow crates.io with \
                 --allow-net index.crates.io,static.crates.io"
            }
            Self::NoSockets => {
                "the landlock runtime has no network. The user can allow it with --unsecure, or get \
                 the full sandbox and its --allow-net: see `toolgate doctor`"
            }
        }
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
            other => other,
        }
    }

    /// Adapts the cause to `plan`. `None` if nothing in the plan can have caused the message.
    fn under(self, plan: &Plan) -> Option<Self> {
        if self >= Self::Network {
            return match (self, &plan.isolation) {
                (_, Isolation::Landlock(_)) => Some(Self::NoSockets),
                (Self::CargoOffline, _) => {
                    plan.env.contains_key("CARGO_NET_OFFLINE").then_some(self)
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
    /// The causes whose message had the form of `perror`, and so is unlikely to be ordinary text.
    reported: BTreeSet<Cause>,
    /// The start of a line that the next output will continue.
    unfinished: String,
}

impl FailureSigns {
    pub(crate) fn observe(&mut self, output: &str) {
        let output = std::mem::take(&mut self.unfinished) + &output.to_ascii_lowercase();
        let last_line = output.rsplit('\n').next().filter(|line| line.len() <= MAX_LINE_SIZE);
        self.unfinished = last_line.unwrap_or_default().into();
        for (message, cause) in MESSAGES.into_iter().filter(|(text, _)| output.contains(text)) {
            for line in output.lines().filter(|line| line.contains(message)) {
                self.mentioned.insert(cause.refine(line));
                if line.strip_suffix(message).is_some_and(|start| start.ends_with(": ")) {
                    self.reported.insert(cause.refine(line));
                }
            }
        }
    }

    /// `from_proxy` holds the proxy's own notes. Those are certain, so they replace any guess about the
    /// network.
    pub(crate) fn notes(
        self,
        exit: Option<&Exit>,
        from_proxy: Vec<String>,
        plan: &Plan,
    ) -> Vec<String> {
        let has_failed = exit.is_some_and(|exit| exit.code != 0);
        let mut causes = if has_failed { self.mentioned } else { self.reported };
        causes.retain(|&cause| cause < Cause::Network || from_proxy.is_empty());
        let advice = causes.into_iter().filter_map(|cause| cause.under(plan)).map(Cause::advice);
        let limit = exit.and_then(|exit| exit.exceeded).map(|resource| on_limit(resource, plan));
        let notes = from_proxy.into_iter().chain(advice.map(String::from)).chain(limit);
        notes.map(|note| format!("note: {note}")).collect()
    }
}

fn on_limit(resource: Resource, plan: &Plan) -> String {
    let (limit, flag) = match resource {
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
    let view = plan.view()?;
    match obstacle {
        Obstacle::Unmasked => Some(
            "a container cannot mask a new file, so the next call starts a new one. Send the call again",
        ),
        Obstacle::Denied if matches!(plan.isolation, Isolation::Landlock(_)) => {
            Some(Cause::OutsideLandlock.advice())
        }
        Obstacle::Denied => None,
        Obstacle::Missing { .. } if !matches!(plan.isolation, Isolation::Sandbox(_)) => None,
        Obstacle::Hidden => Some(Cause::Hidden.advice()),
        Obstacle::ReadOnly { path } => Some(Cause::ReadOnly.refine(path).advice()),
        Obstacle::Missing { path } => {
            let shown = view.mounts.iter().map(|mount| mount.at.as_path());
            let mut shown = shown.chain([Path::new(WORKSPACE_ALIAS)]);
            let is_shown = shown.any(|at| Path::new(path).starts_with(at)) && !path.contains("/..");
            (!is_shown).then_some(
                "the sandbox shows only some of the host's folders. The user can add one with \
                 --mount PATH",
            )
        }
    }
}
