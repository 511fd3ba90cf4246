//! Shows the toolchains behind `PATH`, read-only, and none of the credentials that lie beside them.

use std::fs;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, DEFAULT_PATH, Mount, Purpose, Source};

use super::draft::Draft;
use super::untrusted::{self, Route};
use crate::network::NetworkSpec;

const VENVS: [&str; 2] = [".venv", "venv"];

/// What the programs in `PREFIX/bin` need of `PREFIX`. The rest, such as `credentials.toml` in
/// `~/.cargo` or `etc/npmrc` in a Node installation, stays out.
const PREFIX_PARTS: [&str; 8] =
    ["bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg"];

/// Installations that are shown whole, each known by one of its entries: Go, Homebrew, a JDK.
const WHOLE_PREFIX_SIGNS: [&str; 3] = ["pkg/tool", "Cellar", "lib/jvm.cfg"];

pub(super) fn add(draft: &mut Draft, network: &NetworkSpec) {
    let path = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let folders: Vec<PathBuf> = std::env::split_paths(&path).collect();
    for folder in &folders {
        add_path_entry(draft, folder);
    }
    if folders.iter().any(|folder| folder.join("cargo").exists()) {
        add_rust(draft, network);
    }

    let has_workspace = draft.workspace.is_some();
    // On PATH even before they exist, since the agent may be the one to create them.
    let venvs = VENVS.map(|name| draft.cwd.join(name));
    for venv in venvs.iter().filter(|_| has_workspace) {
        add_python_of(draft, venv);
    }
    let with_venvs = venvs.iter().map(|venv| venv.join("bin")).chain(folders);
    draft.set("PATH", std::env::join_paths(with_venvs).unwrap_or(path));
}

fn add_path_entry(draft: &mut Draft, entry: &Path) {
    let Some(folder) = trace(draft, entry) else { return };
    if draft.shows(&folder) {
        return;
    }
    add_installation(draft, &folder);
    // pipx, uv and many installers leave only a link on PATH.
    let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
    for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
        let Some(program) = trace(draft, &link.path()).filter(|end| end.is_file()) else {
            continue;
        };
        match program.parent().filter(|folder| folder.ends_with("bin")) {
            _ if draft.shows(&program) => {}
            Some(folder) => add_installation(draft, folder),
            None => show(draft, &program),
        }
    }
}

/// Shows a folder of programs, and what they need around it.
fn add_installation(draft: &mut Draft, programs: &Path) {
    let prefix = programs.parent().filter(|prefix| !is_personal(draft, prefix));
    match (prefix, programs.file_name().and_then(|name| name.to_str())) {
        // pyenv, rbenv and their like keep every version beside the shims.
        (Some(prefix), Some("shims")) => show(draft, prefix),
        (Some(prefix), Some("bin" | "sbin")) => {
            if WHOLE_PREFIX_SIGNS.iter().any(|sign| prefix.join(sign).exists()) {
                show(draft, prefix);
            }
            PREFIX_PARTS.iter().for_each(|part| show(draft, &prefix.join(part)));
            if prefix.join("pyvenv.cfg").exists() {
                add_python_of(draft, prefix);
            }
        }
        _ => show(draft, programs),
    }
}

/// A venv names its Python in a file that the agent can write, so only a real Python is believed.
fn add_python_of(draft: &mut Draft, venv: &Path) {
    let config = untrusted::read_text(&venv.join("pyvenv.cfg")).unwrap_or_default();
    let setting = config.lines().filter_map(|line| line.split_once('='));
    let Some((_, named)) = setting.into_iter().find(|(key, _)| key.trim() == "home") else {
        return;
    };
    let named = Path::new(named.trim());
    let Some(Route { end, .. }) = Route::outside(named, &draft.writable) else { return };
    let Some(prefix) = end.parent().filter(|_| end.ends_with("bin")) else { return };

    let libraries = fs::read_dir(prefix.join("lib")).into_iter().flatten().flatten();
    if libraries.into_iter().any(|library| library.path().join("os.py").is_file()) {
        trace(draft, named);
        let parts = if is_personal(draft, prefix) { &["bin", "lib"] } else { &PREFIX_PARTS[..] };
        // No link is followed out of it: an agent in another project could have made it all.
        let stays_inside =
            |part: &PathBuf| part.canonicalize().is_ok_and(|at| at.starts_with(prefix));
        let parts = parts.iter().map(|part| prefix.join(part));
        parts.filter(stays_inside).for_each(|part| show(draft, &part));
    }
}

/// `~/.local` is no installation: its `share` holds keyrings and mail.
fn is_personal(draft: &Draft, prefix: &Path) -> bool {
    draft.holds_home(prefix) || prefix.ends_with(".local")
}

/// Cargo's own home is private. For a registry that it cannot reach, it gets the crates that the
/// user has downloaded, and makes do with those.
fn add_rust(draft: &mut Draft, network: &NetworkSpec) {
    let folder = |variable, default| {
        let named = std::env::var_os(variable).map(PathBuf::from);
        named.or_else(|| Some(draft.home.as_ref()?.join(default))).filter(|path| path.is_dir())
    };
    let (rustup, cargo) = (folder("RUSTUP_HOME", ".rustup"), folder("CARGO_HOME", ".cargo"));
    if let Some(rustup) = rustup {
        show(draft, &rustup);
        draft.set("RUSTUP_HOME", rustup);
    }
    for part in ["registry/index", "registry/cache"] {
        let registries = cargo.iter().flat_map(|home| fs::read_dir(home.join(part))).flatten();
        for registry in registries.flatten() {
            // Each is named HOST-HASH.
            let name = registry.file_name();
            let host = name.to_str().and_then(|name| Some(name.rsplit_once('-')?.0));
            let route = Route::outside(&registry.path(), &draft.writable);
            let route = route.filter(|_| host.is_some_and(|host| !network.reaches(host)));
            draft.mounts.extend(route.map(|route| Mount {
                at: draft.private_home.join(".cargo").join(part).join(&name),
                ..Mount::host(route.end, Access::Read, Purpose::Toolchain)
            }));
        }
    }
    if network.is_closed() {
        draft.set("CARGO_NET_OFFLINE", "true");
    }
}

fn show(draft: &mut Draft, path: &Path) {
    let Some(end) = trace(draft, path) else { return };
    let holds_workspace = draft.workspace.as_ref().is_some_and(|folder| folder.starts_with(&end));
    let is_special = ["/proc", "/sys", "/dev"].iter().any(|folder| end.starts_with(folder));
    let is_private =
        draft.mounts.iter().any(|m| m.purpose == Purpose::Private && m.at.starts_with(&end));
    if !(draft.shows(&end) || draft.holds_home(&end) || holds_workspace || is_special || is_private)
    {
        draft
            .mounts
            .retain(|mount| mount.purpose != Purpose::Toolchain || !mount.at.starts_with(&end));
        draft.mounts.push(Mount::host(end, Access::Read, Purpose::Toolchain));
    }
}

/// Where `path` leads. The links on the way are made again inside, so it leads there too.
fn trace(draft: &mut Draft, path: &Path) -> Option<PathBuf> {
    let Route { end, links } = Route::outside(path, &draft.writable)?;
    let is_text = |path: &PathBuf| path.to_str().is_some();
    if !is_text(&end) || !links.iter().all(|(link, target)| is_text(link) && is_text(target)) {
        return None;
    }
    for (at, target) in links {
        if !draft.shows(&at) && !at.starts_with("/proc") {
            let source = Source::Link(target);
            draft.mounts.push(Mount {
                at,
                source,
                access: Access::Read,
                purpose: Purpose::Toolchain,
            });
        }
    }
    Some(end)
}
