//! `toolgate man`: writes the man pages to a folder.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;

use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to write to; it is created if it is missing
    folder: PathBuf,
}

pub(crate) fn main(Args { folder }: &Args) -> Outcome {
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(super::Cli::command(), folder))
        .map_err(|cause| format!("cannot write to {}: {cause}", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
