//! Wire types for plugin calls.
//!
//! A *launcher* is the worker's program, started under the name of a plugin's tool. The launcher
//! connects to a Unix socket in the [`ToolsFolder`], and the worker forwards that connection to the
//! gateway without parsing it. The launcher sends an [`Invocation`], and then the two ends exchange
//! [`FromLauncher`] and [`ToLauncher`] messages.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The first argument that makes the program act as a worker. A program that was started as a
/// launcher stays a launcher.
pub const AS_WORKER: &str = "--be-toolgate-worker";
pub const TOOLS_VARIABLE: &str = "TOOLGATE_TOOLS";
pub const TOOLS_FOLDER: &str = "/tools";
/// The name of the launchers' socket in the tools folder.
pub const SOCKET: &str = "socket";
/// On the host, `$TOOLGATE_EXEC` is a launcher whose name is this prefix followed by a call's id.
pub const EXEC_PREFIX: &str = "toolgate-exec-";
/// The remote helper that git runs for a URL that starts with `toolgate::`.
pub const REMOTE_HELPER: &str = "git-remote-toolgate";
/// The program that git runs in the place of GPG.
pub const SIGNER: &str = "toolgate-git-sign";
/// The transfer agent that Git LFS runs for such a URL.
pub const LFS_AGENT: &str = "toolgate-git-lfs";
/// The git plugin's launchers, besides `git` itself.
pub const GIT_HELPERS: [&str; 3] = [REMOTE_HELPER, SIGNER, LFS_AGENT];
/// The variable that tells a remote helper which `git` plugin call it belongs to.
pub const GIT_CALL_VARIABLE: &str = "TOOLGATE_GIT_CALL";

pub const REFUSED: i32 = 126;
pub const MAX_CHUNK_SIZE: usize = 64 << 10;
/// The size of the largest command line that the kernel allows.
pub const MAX_MESSAGE_SIZE: usize = 2 << 20;

/// The folder of launchers and their documentation, which the worker fills.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ToolsFolder {
    /// An empty folder to fill. If `None`, the worker makes a temporary folder.
    pub folder: Option<PathBuf>,
    /// The path of the worker's program inside the runtime. If `None`, the worker copies itself.
    pub program: Option<PathBuf>,
    pub launchers: Vec<String>,
    /// Documentation pages, each as its path under `packages` and its text.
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
    /// False if stdin is `/dev/null`. The gateway then saves the round trip of asking for input.
    pub has_input: bool,
    /// Whether the runtime has a real program of this name.
    pub has_own: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromLauncher {
    /// A chunk of stdin, empty at the end of input. One chunk is sent for each
    /// [`ToLauncher::WantInput`], so that a signal never waits behind input.
    Input(ByteBuf),
    Signal(i32),
    /// After [`ToLauncher::RunOwn`]: git wants to replace a config file that is read-only.
    Save {
        path: String,
        content: ByteBuf,
    },
    /// After [`ToLauncher::RunOwn`]: git has exited with this code.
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
    /// The answer to [`FromLauncher::Save`]: `None` if the file was saved, or else the reason.
    Saved(Option<String>),
    /// The last message.
    Exit(i32),
}
