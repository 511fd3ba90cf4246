//! What the user asked for, checked for form but not yet against the machine.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use toolgate_protocol::plan::{Access, Limits, Restriction};

use crate::runtime::RuntimeSpec;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// Tool names, or `all`.
    pub tools: Vec<String>,
    pub runtime: Option<RuntimeSpec>,
    pub workspace: WorkspaceSpec,
    pub restriction: Restriction,
    pub mounts: Vec<MountSpec>,
    pub hide: Vec<String>,
    pub env: Vec<EnvSpec>,
    pub allow_git_config: bool,
    /// Files that hold toolgate's own keys. An isolating runtime never shows them.
    pub key_files: Vec<PathBuf>,
    pub limits: Limits,
    pub user: Option<String>,
    pub worker_path: Option<String>,
    pub k8s_namespace: Option<String>,
    pub k8s_pod_template: Option<serde_json::Value>,
    /// Globs for the runtimes that a request may choose.
    pub allow_runtime: Vec<String>,
    pub max_sandboxes: usize,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum WorkspaceSpec {
    #[default]
    CurrentFolder,
    Folder(PathBuf),
    None,
    /// An empty one, with a home of its own, that lasts as long as the runtime.
    Disposable,
}

impl From<OsString> for WorkspaceSpec {
    fn from(text: OsString) -> Self {
        if text == "none" { Self::None } else { Self::Folder(text.into()) }
    }
}

/// `PATH[:DEST][:rw]`
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MountSpec {
    pub source: PathBuf,
    pub destination: Option<PathBuf>,
    pub access: Access,
}

impl FromStr for MountSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (paths, access) = match text.strip_suffix(":rw") {
            Some(paths) => (paths, Access::Write),
            None => (text.strip_suffix(":ro").unwrap_or(text), Access::Read),
        };
        let is_destination = |path: &str| {
            (path.starts_with('/') || path.starts_with("~/")) && !path.split('/').any(|p| p == "..")
        };
        let (source, destination) = match paths.split(':').collect::<Vec<_>>()[..] {
            ["", ..] => return Err("PATH is empty".into()),
            [source] => (source, None),
            [source, destination] if is_destination(destination) => (source, Some(destination)),
            _ => return Err("expected PATH[:DEST][:rw], where DEST starts with / or ~/".into()),
        };
        Ok(Self { source: source.into(), destination: destination.map(Into::into), access })
    }
}

/// `NAME=VALUE`, or `NAME` for the host's value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EnvSpec {
    pub name: String,
    pub value: Option<String>,
}

impl FromStr for EnvSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
        if name.is_empty() || name.contains(char::is_whitespace) || text.contains('\0') {
            return Err("expected NAME or NAME=VALUE".into());
        }
        Ok(Self { name: name.into(), value: value.map(Into::into) })
    }
}
