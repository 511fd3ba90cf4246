//! The operations that a worker performs, and their answers.
//!
//! The gateway opens a stream and sends one [`Call`], which holds a [`Request`]. The worker replies
//! with [`Event`]s, the last of which holds the answer or a [`Failure`]. [`Operation`] gives the
//! type of each request's answer.
//!
//! These are wire types. The JSON that models see is declared apart from them, in the gateway.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::background::{ListProcesses, Listed, ManageProcess, Progress};
use crate::draft::{Export, Exported, RemoveFolder};
pub use crate::exit::{Exit, Resource};
use crate::git::{FindMissingObject, LocateRepository, Location, ReadRefs, Refs};
use crate::launcher::PutPage;
use crate::network::{Dial, Listen};
use crate::relative::{Relative, abridge};
use crate::sandbox::{FindIgnored, GetFile, Measure, PutFile, Usage};
use crate::skills::{PutSkills, ReadSkills, SkillFolder};
use crate::tracking::{CallNumber, Inspect, Restore, Seen, Track, Watch};

/// The most bytes in a [`Failure`]'s message, which may quote what the caller sent.
const MAX_MESSAGE_SIZE: usize = 8 << 10;

/// The first message on a call's stream. Dropping the stream cancels the call.
#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    pub cwd: Option<String>,
    /// Present if the call's file changes are to be tracked.
    pub tracked: Option<CallNumber>,
    /// As `NAME[:GROUP]` or `UID[:GID]`. By default, the plan's.
    pub user: Option<String>,
    pub request: Request,
}

impl Call {
    /// An untracked call, in the worker's own folder.
    pub fn plain(operation: impl Operation) -> Self {
        Self { cwd: None, tracked: None, user: None, request: operation.into() }
    }
}

/// What comes back: any amount of output, then exactly one `Done`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Event<Answer> {
    /// Text from a [`Shell`] command, already cut to its limit.
    Text(String),
    Stdout(ByteBuf),
    Stderr(ByteBuf),
    /// The call's file changes could not be stored.
    Unrecorded,
    Done(Result<Answer, Failure>),
}

/// Ties a request to the type of its answer.
pub trait Operation: Into<Request> {
    type Answer: Serialize + DeserializeOwned + Send + Sync + 'static;
}

macro_rules! operations {
    ($($name:ident -> $answer:ty,)*) => {
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Request {
            $($name($name),)*
        }

        $(
            impl From<$name> for Request {
                fn from(operation: $name) -> Self {
                    Self::$name(operation)
                }
            }

            impl Operation for $name {
                type Answer = $answer;
            }
        )*
    };
}

operations! {
    ReadLines -> String,
    ReadBytes -> ByteBuf,
    Write -> Written,
    Edit -> Written,
    DryRun -> DryRunResult,
    Pack -> (),
    Unpack -> Unpacked,
    GetFile -> (),
    PutFile -> (),
    FindIgnored -> Vec<bool>,
    Measure -> Usage,
    Glob -> Listing,
    Grep -> Matches,
    FindEnvFiles -> EnvFiles,
    Shell -> Exit,
    Run -> Exit,
    Control -> (),
    ManageProcess -> Progress,
    ListProcesses -> Vec<Listed>,
    KillAll -> (),
    HasProcesses -> bool,
    Dial -> (),
    Listen -> (),
    Describe -> Description,
    Track -> (),
    Inspect -> Vec<Seen>,
    Restore -> (),
    Export -> Exported,
    RemoveFolder -> (),
    LocateRepository -> Location,
    ReadRefs -> Refs,
    FindMissingObject -> Option<String>,
    Watch -> (),
    PutPage -> (),
    ReadSkills -> Vec<Vec<SkillFolder>>,
    PutSkills -> PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadLines {
    pub path: String,
    /// Counted from 1.
    pub first: u64,
    pub last: Option<u64>,
    pub numbered: bool,
    /// The name of the tool argument that continues from a later line. The truncation notice quotes
    /// it.
    pub resume_with: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ReadBytes {
    pub path: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Write {
    pub path: String,
    pub content: ByteBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    /// What changed besides the text, such as the line ends.
    pub note: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Edit {
    pub path: String,
    pub replacements: Vec<Replacement>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replacement {
    pub old: String,
    pub new: String,
}

/// Computes the result of a write or an edit, without changing any file.
#[derive(Debug, Serialize, Deserialize)]
pub enum DryRun {
    Write(Write),
    Edit(Edit),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct DryRunResult {
    /// `None` if there is no such file.
    pub before: Option<String>,
    pub after: String,
    /// The file that would really be written, if the path goes through a symlink.
    pub behind_link: Option<String>,
}

/// A file, or a folder's contents, as a tar archive in [`Event::Stdout`]s.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pack {
    pub path: String,
}

/// Later messages on the stream are a tar archive, as `ByteBuf`s, to unpack into this folder.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Unpack {
    pub path: String,
    /// Paths in that folder to delete first. An empty path stands for all that is in the folder.
    pub replaced: Vec<String>,
    /// Whether the archive's folders are tracked even if they are ignored, unless git's index says what is tracked.
    pub is_seed: bool,
    /// Whether owners and special mode bits are kept, which takes root.
    pub keeps_owners: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unpacked {
    /// Whether the archive had anything for the worker's own folder.
    pub is_in_workspace: bool,
}

/// Which files a search covers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Scope {
    pub path: String,
    pub include: Option<String>,
    pub exclude: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Glob {
    pub scope: Scope,
    pub files: bool,
    pub folders: bool,
    pub max_depth: Option<usize>,
    pub limit: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub base: String,
    /// The first entries by path, up to the limit.
    pub entries: Vec<Entry>,
    pub total: u64,
    /// If nothing was found: what was skipped, and what nearly matched.
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    pub is_folder: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Grep {
    pub scope: Scope,
    pub pattern: String,
    pub literal: bool,
    pub ignore_case: bool,
    pub numbered: bool,
    pub context: usize,
    /// How many matching lines to skip.
    pub offset: u64,
}

/// One page of search results.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Matches {
    pub text: String,
    pub count: u64,
    pub more: bool,
    /// Some of the files that could not be searched to the end, each with the reason.
    pub unfinished: Vec<String>,
    /// If nothing was found: what was skipped, and what nearly matched.
    pub notes: Vec<String>,
}

/// Looks for the `.env*` files that git ignores and that are not hidden.
#[derive(Debug, Serialize, Deserialize)]
pub struct FindEnvFiles {
    /// If false, the ignore rules count for nothing, as is right if the agent could have changed them.
    pub only_ignored: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct EnvFiles {
    /// The shallowest first.
    pub paths: Vec<Relative>,
    /// Whether the search stopped at one of its limits, so that there may be more files.
    pub is_partial: bool,
}

/// A shell command with no input, and with stdout and stderr merged into [`Event::Text`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Shell {
    /// The call's id, which the command gets in [`CALL_VARIABLE`](crate::network::CALL_VARIABLE).
    pub call: String,
    pub command: String,
    pub timeout: Duration,
    pub max_output: usize,
}

/// A program with its own stdio. Later messages on the stream are its input, as `ByteBuf`s.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Run {
    /// The caller's name for this program, for use in [`Control`].
    pub job: u64,
    pub call: String,
    /// Empty for the runtime's shell.
    pub argv: Vec<OsString>,
    /// If present, a shell runs this, and `argv` is not used.
    pub script: Option<String>,
    /// Set on top of all other variables.
    pub env: Vec<(String, String)>,
    pub timeout: Option<Duration>,
    pub terminal: Option<Terminal>,
    /// If present, the program runs without the plugins' launchers, and with the listed environment
    /// variables removed.
    pub bare: Option<Vec<String>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Terminal {
    pub size: WindowSize,
    /// Whether stderr goes to the terminal too.
    pub takes_stderr: bool,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// Signals a [`Run`] or resizes its terminal. This is a separate call, so that it never waits
/// behind input that the program has not read.
#[derive(Debug, Serialize, Deserialize)]
pub struct Control {
    pub job: u64,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Action {
    Signal(i32),
    /// Kills the program and all that it has started.
    Kill,
    Resize(WindowSize),
}

/// Kills every process that any call has started.
#[derive(Debug, Serialize, Deserialize)]
pub struct KillAll;

/// Asks whether any process that a command started is still alive.
#[derive(Debug, Serialize, Deserialize)]
pub struct HasProcesses;

#[derive(Debug, Serialize, Deserialize)]
pub struct Describe;

#[derive(Debug, Serialize, Deserialize)]
pub struct Description {
    pub os: String,
    pub cwd: String,
}

/// Why an operation failed, in words that let a model correct itself.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    pub obstacle: Option<Obstacle>,
    pub kind: Option<ErrorKind>,
}

/// The cause of an error, for programs. The names are part of the HTTP API.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ErrorKind {
    NotFound,
    IsADirectory,
    NotADirectory,
    PermissionDenied,
    DiskFull,
    UnknownUser,
    /// The runtime runs everything as one user, and another was asked for.
    UnsupportedUser,
    SandboxLost,
    Expired,
}

impl ErrorKind {
    pub fn of(cause: &io::Error) -> Option<Self> {
        use io::ErrorKind::*;
        match cause.kind() {
            NotFound => Some(Self::NotFound),
            IsADirectory => Some(Self::IsADirectory),
            NotADirectory => Some(Self::NotADirectory),
            PermissionDenied | ReadOnlyFilesystem => Some(Self::PermissionDenied),
            StorageFull | QuotaExceeded => Some(Self::DiskFull),
            _ => None,
        }
    }
}

/// A cause of failure that may come from the runtime's confinement. Only the gateway knows whether
/// it does, and which option would lift the restriction.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    Missing {
        path: String,
    },
    ReadOnly {
        path: String,
    },
    Denied,
    Hidden,
    /// A mask is missing that this worker cannot mount, so the call did not run.
    Unmasked,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: abridge(&message.into(), MAX_MESSAGE_SIZE), obstacle: None, kind: None }
    }

    pub fn of_kind(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind: Some(kind), ..Self::new(message) }
    }
}
