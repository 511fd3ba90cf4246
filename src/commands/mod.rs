pub(crate) mod approvals;
pub(crate) mod chat;
pub(crate) mod completions;
pub(crate) mod doctor;
pub(crate) mod explain;
pub(crate) mod init;
pub(crate) mod log;
pub(crate) mod man;
pub(crate) mod mcp;
pub(crate) mod plugins;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod show;
pub(crate) mod undo;
pub(crate) mod worker;

pub(crate) type Outcome = Result<std::process::ExitCode, Box<dyn std::error::Error>>;
