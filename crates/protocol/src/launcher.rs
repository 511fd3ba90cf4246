//! Plugin calls. A launcher is the worker's program under a tool's name. It connects to a Unix
//! socket, which the worker carries to the gateway unread, and sends an [`Invocation`].

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// As its first argument, this makes the program a worker, unless it was started as a launcher.
pub const AS_WORKER: &str = "--be-toolgate-worker";
pub const TOOLS_VARIABLE: &str = "TOOLGATE_TOOLS";
pub const TOOLS_FOLDER: &str = "/tools";
/// In the tools' folder.
pub const SOCKET: &str = "socket";
/// On the host, this and a call's id name the launcher behind `$TOOLGATE_EXEC`.
pub const EXEC_PREFIX: &str = "toolgate-exec-";
/// Git runs it for a URL that starts with `toolgate::`.
pub const REMOTE_HELPER: &str = "git-remote-toolgate";
/// Names the call of `git` that a remote helper works for.
pub const GIT_CALL_VARIABLE: &str = "TOOLGATE_GIT_CALL";

pub const REFUSED: i32 = 126;
pub const MAX_CHUNK_SIZE: usize = 64 << 10;
/// The most that the kernel lets a command line have.
pub const MAX_MESSAGE_SIZE: usize = 2 << 20;

/// The folder of launchers and their documentation, which the worker fills.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ToolsFolder {
    /// An empty one. Without, the worker makes a temporary one.
    pub folder: Option<PathBuf>,
    /// The worker's program, as seen inside. Without, the worker copies itself.
    pub program: Option<PathBuf>,
    pub launchers: Vec<String>,
    /// By their paths under `packages`.
    pub pages: Vec<(String, String)>,
}

/// Replaces one of the [`ToolsFolder::pages`].
#[derive(Debug, Serialize, Deserialize)]
pub struct PutPage {
    pub path: String,
    pub text: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub name: String,
    pub args: Vec<OsString>,
    pub cwd: String,
    /// The call that started the command.
    pub call: Option<String>,
    /// False if stdin is `/dev/null`, which spares a round trip.
    pub has_input: bool,
    /// Whether the runtime has a real program of this name.
    pub has_own: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromLauncher {
    /// One for each [`ToLauncher::WantInput`], so that a signal never waits behind input. Empty at
    /// the end.
    Input(ByteBuf),
    Signal(i32),
    /// After [`ToLauncher::RunOwn`]: git wants to replace a config file that is read-only.
    Save {
        path: String,
        content: ByteBuf,
    },
    /// After [`ToLauncher::RunOwn`].
    Exited(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToLauncher {
    WantInput,
    Stdout(ByteBuf),
    Stderr(ByteBuf),
    /// Run the runtime's own git, with these arguments and settings.
    RunOwn {
        call: String,
        args: Vec<OsString>,
        settings: Vec<(String, String)>,
        relays_saves: bool,
    },
    /// Why not, if not.
    Saved(Option<String>),
    /// The last message.
    Exit(i32),
}
