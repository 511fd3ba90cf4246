pub(crate) mod completions;
pub(crate) mod doctor;
pub(crate) mod run;
pub(crate) mod serve;
pub(crate) mod worker;

pub(crate) type Outcome = Result<std::process::ExitCode, Box<dyn std::error::Error>>;
