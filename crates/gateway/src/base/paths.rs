//! Facts about paths that follow from their text and from the user's home folder.

use std::path::{Component, Path, PathBuf};

/// The folders that every sandbox shows, read-only.
pub(crate) const SYSTEM_FOLDERS: [&str; 13] = [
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
    // Language runtimes read these to size their thread pools and heaps.
    "/sys/devices/system/cpu",
    "/sys/kernel/mm/transparent_hugepage",
];

/// The user's home folder, with links resolved where it exists.
pub(crate) fn home() -> Option<PathBuf> {
    let home = std::env::home_dir().filter(|home| home.is_absolute())?;
    Some(home.canonicalize().unwrap_or(home))
}

/// Expands a leading `~`, which a shell leaves alone after `=` or in a variable.
pub(crate) fn in_home(path: &Path) -> PathBuf {
    expand_home(path, home().as_deref())
}

pub(crate) fn expand_home(path: &Path, home: Option<&Path>) -> PathBuf {
    match (path.strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.to_owned(),
    }
}

/// Whether showing `folder` would show the user's whole home.
pub(crate) fn holds_home(folder: &Path, home: Option<&Path>) -> bool {
    folder == Path::new("/") || home.is_some_and(|home| home.starts_with(folder))
}

pub(crate) fn is_in_system_folder(path: &Path) -> bool {
    SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

pub(crate) fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}

/// Resolves `.` and `..` from the text alone, because the host must not access a path that an agent
/// chose.
pub fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

/// Whether a `--hide` glob can mean a path of the host, and not only one in the workspace.
pub(crate) fn may_name_host_path(glob: &str) -> bool {
    ["/", "~/", "../"].iter().any(|start| glob.starts_with(start))
}

/// The `node_modules` that a Node program needs whole, since it uses the packages beside its own.
pub(crate) fn node_packages(program: &Path) -> Option<&Path> {
    program.ancestors().filter(|folder| folder.ends_with("node_modules")).last()
}
