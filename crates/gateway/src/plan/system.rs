//! What every sandbox has: system folders, private folders, a user, and a bare environment.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{getegid, geteuid};
use toolgate_protocol::network::TRUST_VARIABLES;
use toolgate_protocol::plan::{Access, Mask, MaskRule, Mount, Purpose, Select, Source};

use super::draft::Draft;
use crate::network::NetworkSpec;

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

/// The parts of the host that need no mount to be shared.
pub(super) fn add_shared(draft: &mut Draft) {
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
    draft.set("SHELL", shell());
    for (name, value) in std::env::vars_os() {
        let is_passed = |name: &&str| name.starts_with("LC_") || LOCALE_AND_TERMINAL.contains(name);
        if let Some(name) = name.to_str().filter(is_passed) {
            draft.set(name, value);
        }
    }
}

/// What a mount namespace lets us put in place of the host's. `home` holds the private home.
pub(super) fn add_private(draft: &mut Draft, home: Source) {
    // Without capabilities, root can still read what root owns.
    if geteuid().is_root() {
        let select = Select::NotWorldReadable;
        draft.mask_rules.push(MaskRule { folder: "/etc".into(), select, mask: Mask::Hidden });
    }
    // A service's home may lie in a system folder, as /opt/builder does. A daemon's may be one.
    let is_system =
        |home: &Path| home.iter().count() <= 2 || home.ends_with("bin") || home.ends_with("sbin");
    let exposed =
        draft.home.clone().filter(|home| draft.shows(home) && !is_system(home) && home.is_dir());
    for folder in SCRATCH_FOLDERS.into_iter().map(PathBuf::from).chain(exposed) {
        draft.add_private(folder, Source::Scratch);
    }
    draft.add_private(draft.private_home.clone(), home);
    add_user(draft);
}

/// With no allow list there is no bundle of ours, yet the operator may approve a host.
pub(super) fn pass_trust(draft: &mut Draft, network: &NetworkSpec) {
    for name in TRUST_VARIABLES.into_iter().filter(|_| network.is_closed()) {
        if let Some(file) = std::env::var_os(name).filter(|file| contains(file.as_ref())) {
            draft.set(name, file);
        }
    }
}

fn shell() -> &'static str {
    if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" }
}

/// ssh and Java take the home folder from `/etc/passwd`, and a user from LDAP is not in it at all.
fn add_user(draft: &mut Draft) {
    let (user, group) = (geteuid().as_raw().to_string(), getegid().as_raw());
    let shell = shell();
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
    let entry =
        format!("{name}:x:{user}:{group}:{full_name}:{}:{shell}", draft.private_home.display());
    draft.add_text("/etc/passwd", format!("{entry}\n{}\n", others.join("\n")));
}

pub(super) fn contains(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}
