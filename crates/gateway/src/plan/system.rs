//! What every sandbox has: system folders, private folders, a user, and a bare environment.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rustix::process::{getegid, geteuid};
use toolgate_protocol::plan::{Access, Guard, Mask, Mount, Purpose, Select, Source};

use super::sandbox::{Draft, HOME};

const SYSTEM_FOLDERS: [&str; 13] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/etc",
    "/opt",
    "/nix/store",
    "/gnu/store",
    // Runtimes size their thread pools and heaps by these.
    "/sys/devices/system/cpu",
    "/sys/kernel/mm/transparent_hugepage",
];

const SCRATCH_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// Besides `LC_*`, and `PATH`, which is the toolchains' business.
const LOCALE_AND_TERMINAL: [&str; 6] = ["LANG", "LANGUAGE", "TZ", "TERM", "COLORTERM", "NO_COLOR"];

pub(super) fn add(draft: &mut Draft, private_home: &Path) {
    for folder in SYSTEM_FOLDERS {
        let source = match fs::read_link(folder) {
            Ok(target) => Source::Link(target),
            Err(_) => match fs::canonicalize(folder) {
                Ok(path) => Source::Host(path),
                Err(_) => continue,
            },
        };
        draft.mounts.push(Mount { source, ..Mount::host(folder, Access::Read, Purpose::System) });
    }
    // Without capabilities, root can still read what root owns.
    if geteuid().is_root() {
        let select = Select::NotWorldReadable;
        draft.guards.push(Guard { folder: "/etc".into(), select, mask: Mask::Hidden });
    }

    let private =
        |at: &Path, source| Mount { source, ..Mount::host(at, Access::Write, Purpose::Private) };
    // A service's home may lie in a system folder, as /opt/builder does.
    let exposed_home = draft.home.clone().filter(|home| {
        draft.shows(home)
            && home.iter().count() > 2
            && !home.ends_with("bin")
            && !home.ends_with("sbin")
            && home.is_dir()
    });
    let scratch = SCRATCH_FOLDERS.iter().map(Path::new).chain(exposed_home.as_deref());
    draft.mounts.extend(scratch.map(|at| private(at, Source::Scratch)));
    draft.mounts.push(private(HOME.as_ref(), Source::Host(private_home.into())));

    add_user(draft);
    for (name, value) in std::env::vars_os() {
        let is_passed = |name: &&str| name.starts_with("LC_") || LOCALE_AND_TERMINAL.contains(name);
        if let Some(name) = name.to_str().filter(is_passed) {
            draft.set(name, value);
        }
    }
}

/// ssh and Java take the home folder from `/etc/passwd`, and a user from LDAP is not in it at all.
fn add_user(draft: &mut Draft) {
    let (user, group) = (geteuid().as_raw().to_string(), getegid().as_raw());
    let shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" };
    draft.set("SHELL", shell);
    let Ok(passwd) = fs::read_to_string("/etc/passwd") else { return };

    let (own, others): (Vec<_>, Vec<_>) =
        passwd.lines().partition(|line| line.split(':').nth(2) == Some(&user));
    let field = |index| own.first().and_then(|line| line.split(':').nth(index));
    let taken: BTreeSet<_> = others.iter().filter_map(|line| line.split(':').next()).collect();
    let variable = std::env::var("USER").ok();
    let variable = variable.as_deref().filter(|name| !taken.contains(name) && !name.contains(':'));
    let (name, full_name) = (field(0).or(variable).unwrap_or("user"), field(4).unwrap_or(""));

    draft.set("USER", name);
    draft.set("LOGNAME", name);
    let entry = format!("{name}:x:{user}:{group}:{full_name}:{HOME}:{shell}");
    draft.add_text("/etc/passwd", format!("{entry}\n{}\n", others.join("\n")));
}

pub(super) fn contains(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
