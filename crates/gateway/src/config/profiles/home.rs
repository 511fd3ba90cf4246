//! Packs the user's own settings for a client, as a tar archive for the private home.
//!
//! A file of settings may hold keys and other projects' history. So only the settings that a profile names are taken
//! from such a file.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::base::error::StartError;
use crate::base::paths::in_home;
use crate::base::text;
use crate::config::merge::merge;
use crate::config::syntax;
use crate::hostfs::untrusted::Route;
use crate::model::profile::HomeFile;

const MAX_SIZE: u64 = 64 << 20;
const MAX_FILES: usize = 20_000;
const WORKSPACE_KEY: &str = "${WORKSPACE}";

/// What the packing must know of the runtime.
pub(crate) struct Destination<'a> {
    /// The workspace's path inside.
    pub(crate) workspace: &'a str,
    /// The host's folders that the agent can write.
    pub(crate) writable: &'a [PathBuf],
    /// The user's own mounts in the private home, relative to that. Nothing is written through those.
    pub(crate) mounted: Vec<&'a Path>,
}

struct Packer<'a> {
    archive: tar::Builder<Vec<u8>>,
    count: usize,
    to: &'a Destination<'a>,
}

/// A file that is a link into a writable folder is left out, since the agent could make it lead to any other.
pub(crate) fn pack(
    files: &BTreeMap<String, HomeFile>,
    to: &Destination,
) -> Result<Vec<u8>, StartError> {
    let Destination { workspace, writable, .. } = *to;
    let mut packer = Packer { archive: tar::Builder::new(Vec::new()), count: 0, to };
    for (path, HomeFile { from, keep, set }) in files {
        let (path, from) =
            (Path::new(path), in_home(from.clone().unwrap_or(format!("~/{path}")).as_ref()));
        if let Some(folder) = from
            .parent()
            .filter(|folder| folder.exists() && Route::outside(folder, writable).is_none())
        {
            return Err(StartError::new(format!(
                "the agent could change the client's own settings in {}",
                folder.display()
            ))
            .hint("keep that folder out of the workspace, and mount it without :rw"));
        }
        if keep.is_none() && set.is_none() {
            packer.copy(&from, path, &mut Vec::new())?;
            continue;
        }
        let own = Route::outside(&from, writable)
            .filter(|_| keep.is_some())
            .map(|_| read_settings(&from));
        let (own, mut settings) = (own.transpose()?.flatten().unwrap_or_default(), json!({}));
        for name in keep.iter().flatten() {
            if let Some(value) = own.pointer(&format!("/{name}")) {
                merge(
                    &mut settings,
                    &name.rsplit('/').fold(value.clone(), |inner, key| json!({key: inner})),
                );
            }
        }
        set.iter().for_each(|set| merge(&mut settings, &with_workspace(set, workspace)));
        // JSON is YAML too.
        let text = match is_toml(path) {
            true => toml::to_string(&settings)
                .map_err(|cause| StartError::new(format!("{}: {cause}", path.display())))?,
            false => format!("{settings:#}\n"),
        };
        packer.add(path, text.as_bytes(), 0o600)?;
    }
    packer
        .archive
        .into_inner()
        .map_err(StartError::cannot("pack", Path::new("the client's settings")))
}

/// The copies that an earlier launch has made. They are deleted, so that what the user has deleted since is gone, and
/// so is any instruction or skill that an agent has added.
pub(crate) fn replaced(files: &BTreeMap<String, HomeFile>, to: &Destination) -> Vec<String> {
    let touches_mount = |path: &Path| {
        to.mounted.iter().any(|mount| path.starts_with(mount) || mount.starts_with(path))
    };
    let copied = files.iter().filter(|(_, file)| file.keep.is_none() && file.set.is_none());
    copied.map(|(path, _)| path.clone()).filter(|path| !touches_mount(path.as_ref())).collect()
}

impl Packer<'_> {
    /// Follows links, as people keep their settings in a repository of dotfiles. `above` has the folders on the way
    /// here, so that a circle of links ends.
    fn copy(&mut self, from: &Path, to: &Path, above: &mut Vec<PathBuf>) -> Result<(), StartError> {
        let Some(Route { end, .. }) = Route::outside(from, self.to.writable) else { return Ok(()) };
        let found = end.metadata().map_err(StartError::cannot("read", from))?;
        if found.is_file() {
            self.count += 1;
            if self.count > MAX_FILES
                || self.archive.get_ref().len() as u64 + found.len() > MAX_SIZE
            {
                let limits = format!("{} MiB or {MAX_FILES} files", MAX_SIZE >> 20);
                return Err(StartError::new(format!(
                    "with {}, the client's settings are over {limits}",
                    from.display()
                )));
            }
            let bytes = fs::read(&end).map_err(StartError::cannot("read", from))?;
            self.add(to, &bytes, found.permissions().mode() & 0o700 | 0o600)?;
        } else if found.is_dir() && !above.contains(&end) {
            above.push(end.clone());
            for entry in fs::read_dir(&end).map_err(StartError::cannot("read", from))?.flatten() {
                // A skill may be a clone, whose config can hold a token.
                if entry.file_name() != ".git"
                    && !entry.file_name().as_encoded_bytes().starts_with(b".env")
                {
                    self.copy(&entry.path(), &to.join(entry.file_name()), above)?;
                }
            }
            above.pop();
        }
        Ok(())
    }

    fn add(&mut self, path: &Path, bytes: &[u8], mode: u32) -> Result<(), StartError> {
        if self.to.mounted.iter().any(|mount| path.starts_with(mount)) {
            return Ok(());
        }
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(mode);
        self.archive.append_data(&mut header, path, bytes).map_err(StartError::cannot("copy", path))
    }
}

/// `None` if there is no such file. An error quotes nothing of the file, which may hold a key.
pub(super) fn read_settings(file: &Path) -> Result<Option<Value>, StartError> {
    let Ok(bytes) = fs::read(file) else { return Ok(None) };
    let invalid = |what: String| {
        StartError::new(format!("{}{what}", file.display())).hint("correct it, or move it away")
    };
    let text =
        text::decode(&bytes).ok_or_else(|| invalid(" is neither UTF-8 nor UTF-16".into()))?;
    let line_at = |offset: Option<usize>| {
        text.bytes().take(offset.unwrap_or(0)).filter(|&byte| byte == b'\n').count() + 1
    };
    let parsed = match file.extension().and_then(|end| end.to_str()) {
        _ if text.trim().is_empty() => Ok(Value::Null),
        Some("toml") => {
            toml::from_str(&text).map_err(|cause| line_at(cause.span().map(|span| span.start)))
        }
        Some("yml" | "yaml") => yaml_serde::from_str(&text)
            .map_err(|cause| line_at(cause.location().map(|at| at.index()))),
        _ => serde_json::from_str(&text)
            .or_else(|_| syntax::parse(&text))
            .map_err(|cause| cause.line),
    };
    parsed.map(Some).map_err(|line| invalid(format!(":{line} has a syntax error")))
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|end| end == "toml")
}

fn with_workspace(value: &Value, workspace: &str) -> Value {
    let Some(fields) = value.as_object() else { return value.clone() };
    let field = |(key, value): (&String, _)| {
        (key.replace(WORKSPACE_KEY, workspace), with_workspace(value, workspace))
    };
    Value::Object(fields.iter().map(field).collect())
}
