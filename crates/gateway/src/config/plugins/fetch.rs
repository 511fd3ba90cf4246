//! Gets a plugin's files from a folder, a git URL or npm, without running any of its code.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::manifest;
use crate::base::error::StartError;
use crate::base::paths::in_home;
use crate::base::process::BlockingProcess;

pub(super) const NPM_PREFIX: &str = "npm:";
const MAX_PACKAGE_SIZE: u64 = 256 << 20;

/// Puts the files somewhere in the empty folder `staging`, and returns their root.
pub(super) fn fetch(from: &str, staging: &Path) -> Result<PathBuf, StartError> {
    let (folder, root) = (in_home(from.as_ref()), staging.join("files"));
    if let Some(package) = from.strip_prefix(NPM_PREFIX) {
        return unpack_from_npm(package, staging);
    }
    if folder.is_dir() && !folder.join("HEAD").exists() || folder.join(manifest::FILE).exists() {
        copy_tree(&folder, &root).map_err(StartError::cannot("copy", &folder))?;
    } else if from.contains(':') || folder.is_dir() {
        let mut git = Command::new("git");
        git.args([
            "-c",
            "protocol.ext.allow=never",
            "clone",
            "--quiet",
            "--no-local",
            "--depth=1",
            "--",
            from,
        ]);
        run(git.arg(&root), "git could not clone the plugin")?;
        let _ = fs::remove_dir_all(root.join(".git"));
    } else {
        let message = format!("{from} is neither a folder with a {} nor a git URL", manifest::FILE);
        return Err(
            StartError::new(message).hint(format!("for a package, write {NPM_PREFIX}{from}"))
        );
    }
    Ok(root)
}

/// Installs the packages that the `package.json` in `folder` depends on, if any.
pub(super) fn add_dependencies(folder: &Path) -> Result<(), StartError> {
    let package = fs::read(folder.join("package.json")).ok();
    let package =
        package.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok()).unwrap_or_default();
    if package["dependencies"].as_object().is_none_or(|all| all.is_empty()) {
        return Ok(());
    }
    // The plugin's own settings for npm could name a program to run.
    let _ = fs::remove_file(folder.join(".npmrc"));
    let mut install = npm("install", folder);
    install.args(["--omit=dev", "--legacy-peer-deps", "--no-audit", "--no-fund", "--prefix=."]);
    run(&mut install, "npm could not install the plugin's dependencies")
}

fn unpack_from_npm(package: &str, staging: &Path) -> Result<PathBuf, StartError> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "@/._-^~".contains(c);
    let slashes = package.matches('/').count();
    if !package.starts_with(|c: char| c == '@' || c.is_ascii_alphanumeric())
        || !package.chars().all(is_plain)
        || slashes != usize::from(package.starts_with('@'))
    {
        return Err(StartError::new(format!("{package:.100?} is no package's name"))
            .hint("write npm:NAME[@VERSION]"));
    }
    run(npm("pack", staging).arg(package), &format!("npm could not download {package}"))?;
    let only_entry = |folder: &Path| fs::read_dir(folder)?.next().ok_or(io::ErrorKind::NotFound)?;
    let unpack = || {
        let archive = flate2::read::GzDecoder::new(File::open(only_entry(staging)?.path())?);
        let (mut archive, files) =
            (tar::Archive::new(archive.take(MAX_PACKAGE_SIZE)), staging.join("files"));
        let unpacked = archive.unpack(&files);
        if archive.into_inner().limit() == 0 {
            return Err(io::Error::other(format!("it is over {} MiB", MAX_PACKAGE_SIZE >> 20)));
        }
        // A package's archive has one folder at its top. A link there could lead to any of the user's folders.
        let top = unpacked.and_then(|()| only_entry(&files))?;
        if top.file_type()?.is_dir() {
            Ok(top.path())
        } else {
            Err(io::Error::other("it holds no folder"))
        }
    };
    unpack().map_err(StartError::cannot("unpack", package.as_ref()))
}

/// `--ignore-scripts` is not enough. npm still runs the `prepare` script of a dependency that comes from git, and before
/// version 11 that of a folder too. So it gets no git, packs no folder, and has a shell that does nothing.
fn npm(verb: &str, folder: &Path) -> Command {
    let mut npm = Command::new("npm");
    npm.args([
        verb,
        "--ignore-scripts",
        "--git=false",
        "--install-links=false",
        "--script-shell=true",
        "--loglevel=error",
    ])
    .current_dir(folder)
    .stdout(Stdio::null());
    npm
}

fn run(command: &mut Command, failure: &str) -> Result<(), StartError> {
    let program = PathBuf::from(command.get_program());
    match BlockingProcess::run_attached(command)
        .map_err(StartError::cannot("run", &program))?
        .success()
    {
        true => Ok(()),
        false => Err(StartError::new(failure)),
    }
}

pub(super) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, copy) = (entry.file_type()?, to.join(entry.file_name()));
        if kind.is_symlink() {
            std::os::unix::fs::symlink(fs::read_link(entry.path())?, copy)?;
        } else if kind.is_file() {
            fs::copy(entry.path(), copy)?;
        } else if kind.is_dir() && entry.file_name() != ".git" && !to.starts_with(entry.path()) {
            copy_tree(&entry.path(), &copy)?;
        }
    }
    Ok(())
}
