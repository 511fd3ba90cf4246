//! Shows the toolchains behind `PATH`, read-only, and none of the credentials that lie beside them.

use std::fs;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, DEFAULT_PATH, Mount, Purpose, Source};

use super::builder::PlanBuilder;
use crate::base::paths::node_packages;
use crate::hostfs::untrusted::{Route, find_program_on};
use crate::hostfs::workspace;
use crate::model::trust::Claim;

const VENVS: [&str; 2] = [".venv", "venv"];

/// Each names an installation, and is passed in if that installation is shown.
const HOME_VARIABLES: [&str; 2] = ["JAVA_HOME", "GOROOT"];

/// What the programs in `PREFIX/bin` need of `PREFIX`. The rest, such as `credentials.toml` in
/// `~/.cargo` or `etc/npmrc` in a Node installation, stays out.
const PREFIX_PARTS: [&str; 8] =
    ["bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Installations that are shown whole, each known by one of its entries: Go, Homebrew, a JDK, Maven.
const WHOLE_PREFIX_MARKERS: [&str; 4] = ["pkg/tool", "Cellar", "lib/jvm.cfg", "bin/m2.conf"];

pub(super) fn add(builder: &mut PlanBuilder) {
    let path = builder.machine.variable("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let folders: Vec<PathBuf> = std::env::split_paths(&path).collect();
    for folder in &folders {
        add_path_entry(builder, folder);
    }
    if folders.iter().any(|folder| folder.join("cargo").exists()) {
        add_rustup(builder);
    }

    for name in HOME_VARIABLES {
        if let Some(home) = builder
            .machine
            .variable(name)
            .filter(|home| trace(builder, home.as_ref()).is_some_and(|end| builder.shows(&end)))
        {
            builder.set(name, home);
        }
    }

    // The venvs go on PATH even before they exist, since the agent may create them later.
    let venvs = VENVS.map(|name| builder.cwd.join(name));
    builder.trust.examine(&Claim::Python { prefix: PathBuf::new() });
    for venv in
        builder.workspace.clone().into_iter().flat_map(|root| VENVS.map(|name| root.join(name)))
    {
        add_python_of(builder, &venv);
    }
    let with_venvs = venvs.iter().map(|venv| venv.join("bin")).chain(folders);
    builder.set("PATH", std::env::join_paths(with_venvs).unwrap_or(path));
}

/// Shows all that an agent's client needs. npm puts a client's native part in a package beside the client's own.
pub(super) fn add_client(builder: &mut PlanBuilder, program: &str) {
    let path = builder.machine.variable("PATH").unwrap_or_default();
    let Some(found) =
        find_program_on(&path, program, &builder.writable).and_then(|it| trace(builder, &it))
    else {
        return;
    };
    show(builder, node_packages(&found).unwrap_or(&found));
}

/// Shows a file or a folder of a sandboxed server's code, with the packages or the venv that it belongs to.
pub(super) fn add_server_code(builder: &mut PlanBuilder, path: &Path) {
    let venv = path
        .parent()
        .filter(|bin| bin.ends_with("bin") && bin.with_file_name("pyvenv.cfg").exists());
    venv.into_iter().for_each(|bin| add_path_entry(builder, bin));
    if let Some(end) = trace(builder, path) {
        show(builder, node_packages(&end).unwrap_or(&end));
    }
}

fn add_path_entry(builder: &mut PlanBuilder, entry: &Path) {
    let Some(folder) = trace(builder, entry) else { return };
    if builder.shows(&folder) {
        return;
    }
    add_installation(builder, &folder);
    // pipx, uv and many installers leave only a link on PATH.
    let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
        let Some(program) = trace(builder, &link.path()).filter(|end| end.is_file()) else {
            continue;
        };
        match program.parent().filter(|folder| folder.ends_with("bin")) {
            _ if builder.shows(&program) => {}
            Some(folder) => add_installation(builder, folder),
            None => show(builder, &program),
        }
    }
}

/// Shows a folder of programs, and what they need around it.
fn add_installation(builder: &mut PlanBuilder, programs: &Path) {
    let prefix = programs.parent().filter(|prefix| !is_personal(builder, prefix));
    match (prefix, programs.file_name().and_then(|name| name.to_str())) {
        // pyenv, rbenv and their like keep every version beside the shims.
        (Some(prefix), Some("shims")) => show(builder, prefix),
        (Some(prefix), Some("bin" | "sbin")) => {
            if WHOLE_PREFIX_MARKERS.iter().any(|marker| prefix.join(marker).exists()) {
                show(builder, prefix);
            }
            PREFIX_PARTS.iter().for_each(|part| show(builder, &prefix.join(part)));
            if prefix.join("pyvenv.cfg").exists() {
                add_python_of(builder, prefix);
            }
        }
        _ => show(builder, programs),
    }
}

/// Shows the Python installation behind a venv. The file that names that installation may have come
/// with the project or from an agent, so the folder must hold a Python, and the claim must be trusted.
fn add_python_of(builder: &mut PlanBuilder, venv: &Path) {
    let Some(named) = &workspace::python_home(venv) else { return };
    let Some(Route { end, .. }) = Route::outside(named, &builder.writable) else { return };
    let Some(prefix) = end.parent().filter(|_| end.ends_with("bin")) else { return };

    let libraries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    let is_python = libraries.into_iter().any(|library| library.path().join("os.py").is_file());
    let is_suspect = builder.trust.is_agents(&venv.join("pyvenv.cfg"));
    // An installation that is shown anyway gives the agent nothing new.
    if is_python
        && (builder.shows(&prefix.join("lib"))
            || builder.trust.allows(Claim::Python { prefix: prefix.into() }, is_suspect))
    {
        trace(builder, named);
        let parts = if is_personal(builder, prefix) { &["bin", "lib"] } else { &PREFIX_PARTS[..] };
        // Links out of the installation are not followed, since an agent in another project could have
        // made them.
        let stays_inside =
            |part: &PathBuf| part.canonicalize().is_ok_and(|at| at.starts_with(prefix));
        let parts = parts.iter().map(|part| prefix.join(part));
        parts.filter(stays_inside).for_each(|part| show(builder, &part));
    }
}

/// Whether `prefix` is a home or `~/.local`. Those are not installations: their `share` holds keyrings
/// and mail.
fn is_personal(builder: &PlanBuilder, prefix: &Path) -> bool {
    builder.machine.holds_home(prefix) || prefix.ends_with(".local")
}

fn add_rustup(builder: &mut PlanBuilder) {
    let named = builder.machine.variable("RUSTUP_HOME").unwrap_or("~/.rustup".into());
    let folder = builder.machine.in_home(named.as_ref());
    if folder.is_dir() {
        show(builder, &folder);
        builder.set("RUSTUP_HOME", folder);
    }
}

fn show(builder: &mut PlanBuilder, path: &Path) {
    let Some(end) = trace(builder, path) else { return };
    let holds_workspace = builder.workspace.as_ref().is_some_and(|folder| folder.starts_with(&end));
    let is_special = ["/proc", "/sys", "/dev"].iter().any(|folder| end.starts_with(folder));
    let is_private =
        builder.mounts.iter().any(|m| m.purpose == Purpose::Private && m.at.starts_with(&end));
    if !(builder.shows(&end)
        || builder.machine.holds_home(&end)
        || holds_workspace
        || is_special
        || is_private)
    {
        builder
            .mounts
            .retain(|mount| mount.purpose != Purpose::Toolchain || !mount.at.starts_with(&end));
        builder.mounts.push(Mount::host(end, Access::Read, Purpose::Toolchain));
    }
}

/// Resolves `path`, and recreates inside the links on the way, so that it resolves the same there.
pub(super) fn trace(builder: &mut PlanBuilder, path: &Path) -> Option<PathBuf> {
    add_links(builder, Route::outside(path, &builder.writable)?)
}

/// Recreates a route's links, and returns its end.
pub(super) fn add_links(builder: &mut PlanBuilder, Route { end, links }: Route) -> Option<PathBuf> {
    let is_text = |path: &PathBuf| path.to_str().is_some();
    if !is_text(&end) || !links.iter().all(|(link, target)| is_text(link) && is_text(target)) {
        return None;
    }
    for (at, target) in links {
        if !builder.shows(&at) && !at.starts_with("/proc") {
            let source = Source::Link(target);
            builder.mounts.push(Mount {
                at,
                source,
                access: Access::Read,
                purpose: Purpose::Toolchain,
            });
        }
    }
    Some(end)
}
