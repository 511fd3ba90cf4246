//! Adds what every sandbox has: system folders, private folders, a user, and a minimal environment.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use toolgate_protocol::network::TRUST_VARIABLES;
use toolgate_protocol::plan::{
    Access, Mask, MaskRule, Mount, PATH_COPY_VARIABLE, Purpose, Select, Source,
};

use super::builder::PlanBuilder;
use crate::base::paths::{SYSTEM_FOLDERS, is_in_system_folder};
use crate::model::network::NetworkSpec;

/// Where Debian's and Red Hat's families keep all trusted certificates in one file.
const SYSTEM_BUNDLES: [&str; 2] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

const SCRATCH_FOLDERS: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];

/// The host's variables that are passed in, besides `LC_*`. The `toolchains` module sets `PATH`.
const LOCALE_AND_TERMINAL: [&str; 6] = ["LANG", "LANGUAGE", "TZ", "TERM", "COLORTERM", "NO_COLOR"];

/// Adds the system folders and the variables. The Landlock tier uses this too, as it needs no mount
/// namespace.
pub(super) fn add_shared(builder: &mut PlanBuilder) {
    for folder in SYSTEM_FOLDERS {
        let source = match fs::read_link(folder) {
            Ok(target) => Source::Link(target),
            Err(_) => match fs::canonicalize(folder) {
                Ok(path) => Source::Host(path),
                Err(_) => continue,
            },
        };
        builder.mounts.push(Mount { source, ..Mount::host(folder, Access::Read, Purpose::System) });
    }
    builder.set("SHELL", shell());
    for (name, value) in &builder.machine.variables {
        let is_passed = |name: &&str| name.starts_with("LC_") || LOCALE_AND_TERMINAL.contains(name);
        if let Some(name) = name.to_str().filter(is_passed) {
            builder.set(name, value);
        }
    }
}

/// Replaces the host's temporary folders, home and user entry, which takes a mount namespace. `home` is
/// the source of the private home.
pub(super) fn add_private(builder: &mut PlanBuilder, home: Source) {
    // Without capabilities, root can still read what root owns.
    if builder.machine.is_root() {
        let select = Select::NotWorldReadable;
        builder.mask_rules.push(MaskRule { folder: "/etc".into(), select, mask: Mask::Hidden });
    }
    // A service's home may lie in a system folder, as /opt/builder does, and must then be covered. But
    // a daemon's home may itself be a system folder, such as /usr/sbin, which must stay visible.
    let is_system =
        |home: &Path| home.iter().count() <= 2 || home.ends_with("bin") || home.ends_with("sbin");
    let exposed = builder
        .machine
        .home
        .clone()
        .filter(|home| builder.shows(home) && !is_system(home) && home.is_dir());
    for folder in SCRATCH_FOLDERS.into_iter().map(PathBuf::from).chain(exposed) {
        builder.add_private(folder, Source::Scratch);
    }
    builder.add_private(builder.private_home.clone(), home);
    add_user(builder);
}

/// Names trusted certificates that are in the system folders. The proxy supplies a bundle for any variable that is
/// left unset, but only with an allow list, and reading the certificates for that takes longer than the rest of its start.
pub(super) fn pass_trust(builder: &mut PlanBuilder, network: &NetworkSpec) {
    if network.is_closed() {
        // The operator may still approve a host.
        for name in TRUST_VARIABLES {
            let file = builder.machine.variable(name);
            if let Some(file) = file.filter(|file| is_in_system_folder(file.as_ref())) {
                builder.set(name, file);
            }
        }
    } else if let Some(bundle) = sole_bundle(builder).filter(|_| !network.inspects_any()) {
        TRUST_VARIABLES.into_iter().for_each(|name| builder.set(name, bundle));
    }
}

/// The system's file of certificates, if the user trusts no others.
fn sole_bundle(builder: &PlanBuilder) -> Option<&'static Path> {
    let is_shown = |file: &&Path| fs::canonicalize(file).is_ok_and(|real| builder.shows(&real));
    let bundle = SYSTEM_BUNDLES.into_iter().map(Path::new).find(is_shown)?;
    let is_default = |name: &str, default: &Path| {
        builder.machine.variable(name).is_none_or(|value| value == default)
    };
    let is_sole = TRUST_VARIABLES.iter().all(|name| is_default(name, bundle))
        && is_default("SSL_CERT_DIR", bundle.parent()?);
    is_sole.then_some(bundle)
}

/// Many systems reset `PATH` in `/etc/profile`, and some agents run every command in a login shell.
pub(super) fn keep_path_in_profile(builder: &mut PlanBuilder) {
    let Some(file) = fs::canonicalize("/etc/profile").ok().filter(|file| builder.shows(file))
    else {
        return;
    };
    if let Ok(profile) = fs::read_to_string(&file) {
        builder.add_text(
            file,
            format!(
                "toolgate_path=$PATH\n{profile}\nPATH=$toolgate_path:$PATH\nunset toolgate_path\n"
            ),
        );
    }
}

/// The same, where that file cannot be covered. It works for `bash -lc` alone.
pub(super) fn keep_path_in_bash(builder: &mut PlanBuilder) {
    let script = builder.own_folder.join("login.sh");
    builder.add_text(
        &script,
        format!("if shopt -q login_shell; then PATH=${PATH_COPY_VARIABLE}:$PATH; fi\n"),
    );
    builder.login_script = Some(script);
}

fn shell() -> &'static str {
    if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" }
}

/// Generates `/etc/passwd`. ssh and Java take the home folder from it, and the host's file lacks LDAP
/// users.
fn add_user(builder: &mut PlanBuilder) {
    let (user, group) = (builder.machine.user.to_string(), builder.machine.group);
    let shell = shell();
    let Ok(passwd) = fs::read_to_string("/etc/passwd") else { return };

    let (own, others): (Vec<_>, Vec<_>) =
        passwd.lines().partition(|line| line.split(':').nth(2) == Some(&user));
    let field = |index| own.first().and_then(|line| line.split(':').nth(index));
    let taken: BTreeSet<_> = others.iter().filter_map(|line| line.split(':').next()).collect();
    let variable = builder.machine.variable("USER").and_then(|name| name.into_string().ok());
    let variable = variable.as_deref().filter(|name| !taken.contains(name) && !name.contains(':'));
    let (name, full_name) = (field(0).or(variable).unwrap_or("user"), field(4).unwrap_or(""));

    builder.set("USER", name);
    builder.set("LOGNAME", name);
    let entry =
        format!("{name}:x:{user}:{group}:{full_name}:{}:{shell}", builder.private_home.display());
    builder.add_text("/etc/passwd", format!("{entry}\n{}\n", others.join("\n")));
}
