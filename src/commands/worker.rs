//! `toolgate worker`: writes the embedded worker's program to a file, for use with `--worker-path`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use toolgate_gateway::WorkerProgram;

use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write; it is replaced if it exists
    file: PathBuf,

    /// The architecture: x86_64 or aarch64 [default: this machine's]
    #[arg(long, value_name = "NAME")]
    arch: Option<String>,
}

pub(crate) fn main(Args { file, arch }: &Args) -> Outcome {
    let worker =
        WorkerProgram::of("the worker that you ask for", arch.as_deref().unwrap_or_default())?;
    fs::write(file, worker.bytes)
        .and_then(|()| fs::set_permissions(file, fs::Permissions::from_mode(0o755)))
        .map_err(|cause| format!("cannot write {}: {cause}", file.display()))?;
    Ok(ExitCode::SUCCESS)
}
