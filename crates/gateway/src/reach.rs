//! What tools can reach, in words. It is read off the plan that built the runtime.

use std::path::Path;

use toolgate_protocol::plan::{
    Access, Guard, Mask, Mount, Plan, Purpose, Restriction, Select, Source, View,
};

use crate::runtime::RuntimeSpec;

pub struct Reach {
    pub runtime: String,
    pub cwd: String,
    /// What can be read, besides what can be written.
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// Exceptions within those.
    pub hidden: Vec<String>,
    pub frozen: Vec<String>,
    pub network: String,
    pub landlock_abi: Option<u32>,
    /// What the user might expect, and does not get.
    pub warnings: Vec<String>,
}

impl Reach {
    pub(crate) fn of(runtime: &RuntimeSpec, plan: &Plan, cwd: &str) -> Self {
        let unconfined = Self {
            runtime: format!("{runtime} (no isolation)"),
            cwd: cwd.to_owned(),
            read: vec!["all that you can".into()],
            write: vec!["all that you can".into()],
            hidden: Vec::new(),
            frozen: Vec::new(),
            network: "open".into(),
            landlock_abi: None,
            warnings: Vec::new(),
        };
        let Some(view) = plan.view() else { return unconfined };
        let limit = match plan.restriction {
            Restriction::None => "",
            Restriction::ReadOnly | Restriction::ConfinedReads => "; read-only, no commands",
        };
        Self {
            runtime: format!("{runtime} (namespaces, Landlock, seccomp{limit})"),
            read: mounts(view, Access::Read),
            write: mounts(view, Access::Write),
            hidden: masks(view, Mask::Hidden, Path::new(cwd)),
            frozen: masks(view, Mask::ReadOnly, Path::new(cwd)),
            network: "none".into(),
            ..unconfined
        }
    }
}

fn mounts(view: &View, access: Access) -> Vec<String> {
    // Where two mounts share a place, the later one covers the earlier.
    let is_on_top = |index: usize, at| view.mounts[index + 1..].iter().all(|later| later.at != at);
    let mut mounts: Vec<&Mount> = (view.mounts.iter().enumerate())
        .filter(|&(index, mount)| mount.access == access && is_on_top(index, mount.at.as_path()))
        .map(|(_, mount)| mount)
        .collect();
    mounts.sort_by_key(|mount| std::cmp::Reverse(mount.purpose as u8));

    let mut names = Vec::new();
    for mount in mounts {
        let name = match (mount.purpose, &mount.source) {
            (Purpose::System, _) => "system folders".to_owned(),
            (Purpose::Toolchain, _) => "the toolchains on PATH".to_owned(),
            (Purpose::Private, _) => "a private home and /tmp".to_owned(),
            (_, Source::Host(path)) => path.display().to_string(),
            _ => format!("an empty {}", mount.at.display()),
        };
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

fn masks(view: &View, mask: Mask, cwd: &Path) -> Vec<String> {
    let describe = |Guard { folder, select, .. }: &Guard| {
        let place = folder.display();
        match select {
            Select::Paths(paths) => {
                let short =
                    |path: &Path| path.strip_prefix(cwd).unwrap_or(path).display().to_string();
                paths.iter().map(|path| short(&folder.join(path))).collect()
            }
            Select::Globs { patterns, except } => {
                let mut text = patterns.join(", ");
                if folder != cwd {
                    text += &format!(" in {place}");
                }
                if !except.is_empty() {
                    let names: Vec<_> = except.iter().map(|name| name.to_string_lossy()).collect();
                    text += &format!(" (but not {})", names.join(", "));
                }
                vec![text]
            }
            Select::AllBut(_) => vec![format!("untracked files elsewhere in {place}")],
            Select::NotWorldReadable => vec![format!("root's own files in {place}")],
        }
    };
    view.guards.iter().filter(|guard| guard.mask == mask).flat_map(describe).collect()
}
