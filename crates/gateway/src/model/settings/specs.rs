//! The settings that have a text form of their own, in flags and in the config: a workspace, a mount and
//! a variable.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use toolgate_protocol::plan::Access;

use crate::base::paths::{in_home, without_dots};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum WorkspaceSpec {
    #[default]
    CurrentFolder,
    Folder(PathBuf),
    None,
    /// An empty workspace, with a home of its own, that lasts as long as the runtime.
    Disposable,
}

impl WorkspaceSpec {
    /// The named folder, which need not exist, or else the current folder.
    pub fn folder(&self) -> PathBuf {
        let named = match self {
            Self::Folder(folder) => {
                let typed = std::path::absolute(in_home(folder)).ok();
                typed.map(|path| path.canonicalize().unwrap_or_else(|_| without_dots(&path)))
            }
            _ => None,
        };
        named.or_else(|| std::env::current_dir().ok()).unwrap_or_else(|| "/".into())
    }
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

impl EnvSpec {
    pub(crate) fn is_valid(name: &str, value: &str) -> bool {
        let is_foreign = |c: char| c.is_whitespace() || c == '=' || c == '\0';
        !name.is_empty() && !name.contains(is_foreign) && !value.contains('\0')
    }

    pub(crate) fn resolve(&self) -> Option<OsString> {
        self.value.as_ref().map(Into::into).or_else(|| std::env::var_os(&self.name))
    }
}

impl FromStr for EnvSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').map_or((text, None), |(n, v)| (n, Some(v)));
        if !Self::is_valid(name, value.unwrap_or_default()) {
            return Err("expected NAME or NAME=VALUE".into());
        }
        Ok(Self { name: name.into(), value: value.map(Into::into) })
    }
}
