//! `toolgate worker`: writes the embedded worker's program to a file, for use with `--worker-path`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write; it is replaced if it exists
    file: PathBuf,
}

pub(crate) fn main(Args { file }: &Args) -> Outcome {
    fs::write(file, toolgate_gateway::WORKER)
        .and_then(|()| fs::set_permissions(file, fs::Permissions::from_mode(0o755)))
        .map_err(|cause| format!("cannot write {}: {cause}", file.display()))?;
    Ok(ExitCode::SUCCESS)
}
