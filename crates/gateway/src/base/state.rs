//! toolgate's own folders on the host.
//!
//! ```text
//! $XDG_STATE_HOME/toolgate/
//!   format                     the version of this layout
//!   journal/journal.db         every call; each database has a format of its own
//!   copies/copies.db           the contents of tracked files; see `changes`
//!   copies/trees/ID            locked while that tree is tracked
//!   chat/conversations.db      and beside it, locks and the terminal's history
//!   workers/HASH               the worker's program; can be deleted at any time
//!   leases/ID/                 what one running runtime or gateway needs; see `lease`
//!   sandboxes/ID/              a separate sandbox that outlasts its server; see `store::sandboxes`
//!   snapshots/ID/              a snapshot of a separate sandbox
//!   activity/NAME-HASH         when agents could write that folder of the host; see `store::activity`
//!   placeholders/NAME-HASH     the mount points to remove from that folder; see `runtime::placeholders`
//!   mirrors/HASH/              the git plugin's copy of a remote; can be deleted between runs
//!   mcp/NAME/                  where that MCP server starts
//!   mcp-logins/HASH.json       the OAuth tokens for one server's URL; see `store::mcp_logins`
//!   mcp-reviews/HASH.json      the descriptions of a server's tools that the user last saw; see `store::mcp_reviews`
//!   plugins/.hosts/HASH.mjs    the Node program that hosts Beige plugins; can be deleted between runs
//!   plugins/NAME/@AGENT/       what a plugin keeps
//!   python-key                 the API key of the Python package's private servers
//!   doctor/                    empty; the log lists the calls of `toolgate doctor` under it
//!   workspaces/NAME-HASH/      one for each workspace
//!     home[@AGENT]/            the sandbox's private home
//!     landlock-home[@AGENT]/   the same for the Landlock tier
//!     container-home[@AGENT]/  and for containers whose user has none
//!     {mcp,plugin}-NAME-HASH-home[@AGENT]/  the private home of a sandboxed MCP server or a Beige plugin
//!     caches[@AGENT]/N/        what the agent has added to the user's caches; can be deleted between runs
//!     drafts/NAME/             a private copy of the workspace; see `store::drafts`
//!     trust.json                what the workspace may claim; see `store::trust`
//!     first-index              git's index as it was before any agent ran there
//! ```

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::StartError;
use super::paths::home;

const FORMAT: u32 = 1;

pub(crate) struct State {
    pub(crate) root: PathBuf,
}

impl State {
    pub(crate) fn open() -> Result<Self, StartError> {
        let root = base_folder("XDG_STATE_HOME", ".local/state").ok_or_else(|| {
            StartError::new("there is no home folder to keep state in").hint("set XDG_STATE_HOME")
        })?;
        let root = create_private(&root).and_then(|()| root.canonicalize()).map_err(|cause| {
            StartError::cannot("create", &root)(cause).hint("set XDG_STATE_HOME to another folder")
        })?;

        let marker = root.join("format");
        match fs::read_to_string(&marker) {
            Ok(found) if found.trim().parse() == Ok(FORMAT) => {}
            Ok(found) => {
                let (root, found) = (root.display(), found.trim());
                let message = format!("{root} has format {found:?}; this toolgate knows {FORMAT}");
                return Err(StartError::new(message).hint("upgrade toolgate"));
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                put(&marker, format!("{FORMAT}\n").as_bytes(), 0o600)?;
            }
            Err(cause) => return Err(StartError::cannot("read", &marker)(cause)),
        }
        Ok(Self { root })
    }

    /// Tells this state folder from others that use the same engine or cluster.
    pub(crate) fn identity(&self) -> String {
        let system = rustix::system::uname();
        let identity =
            [system.nodename().to_bytes(), self.root.as_os_str().as_encoded_bytes()].concat();
        blake3::hash(&identity).to_hex()[..16].to_owned()
    }

    pub(crate) fn folder(&self, relative: impl AsRef<Path>) -> Result<PathBuf, StartError> {
        let folder = self.root.join(relative);
        create_private(&folder).map_err(StartError::cannot("create", &folder))?;
        Ok(folder)
    }
}

/// A folder that lies above no project, so that the calls logged under it appear in no project's log.
pub fn doctor_folder() -> Result<PathBuf, StartError> {
    State::open()?.folder("doctor")
}

pub(crate) fn config_folder() -> Option<PathBuf> {
    base_folder("XDG_CONFIG_HOME", ".config")
}

fn base_folder(variable: &str, in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(home()?.join(in_home)))?.join("toolgate"))
}

pub(crate) fn create_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Writes a file whole or not at all, since other toolgate processes share the folder.
pub(crate) fn put(path: &Path, content: &[u8], mode: u32) -> Result<(), StartError> {
    let write = || {
        let mut temporary = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        temporary.write_all(content)?;
        temporary.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
        temporary.as_file().sync_all()?;
        temporary.into_temp_path().persist(path).map_err(io::Error::from)
    };
    write().map_err(StartError::cannot("write", path))
}

/// Reads a JSON file that has a `format` field. `None` if there is no such file.
pub(crate) fn read_record<T: DeserializeOwned>(
    path: &Path,
    format: u32,
) -> Result<Option<T>, StartError> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(StartError::cannot("read", path))?,
    };
    let tree = serde_json::from_slice::<Value>(&bytes).ok().filter(|tree| tree["format"] == format);
    tree.and_then(|tree| T::deserialize(tree).ok()).map(Some).ok_or_else(|| {
        StartError::new(format!("{} is damaged, or is from a later toolgate", path.display()))
            .hint("upgrade toolgate, or delete that file")
    })
}

/// The folders under `root` that hold the runtimes' private homes and workspaces.
pub(crate) fn private_folders(root: &Path) -> [PathBuf; 4] {
    ["workspaces", "leases", "sandboxes", "snapshots"].map(|name| root.join(name))
}

/// Each workspace has a folder of its own, so that one project's agent cannot leave files for another's.
pub(crate) fn workspace_folder(root: &Path, workspace: Option<&Path>) -> PathBuf {
    root.join("workspaces").join(workspace.map_or_else(|| "none".to_owned(), name_for))
}

/// A file name that stands for a path of the host.
pub(crate) fn name_for(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let hash = blake3::hash(path.as_os_str().as_encoded_bytes()).to_hex();
    format!("{name:.32}-{}", &hash[..16])
}
