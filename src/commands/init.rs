//! `toolgate init`: writes a commented config file, and its JSON Schema beside it.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::process::ExitCode;

use toolgate_gateway::config;

use crate::output::report;
use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where to write it [default: $XDG_CONFIG_HOME/toolgate/config.json5]
    #[arg(long, env = "TOOLGATE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Only print the config's JSON Schema
    #[arg(long)]
    schema: bool,
}

pub(crate) fn main(args: Args) -> Outcome {
    if args.schema {
        io::stdout().write_all(config::schema().as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let path = config::path(args.config.as_deref()).ok_or("there is no home; pass --config")?;
    let write = || {
        let folder = std::path::absolute(&path)?.with_file_name("");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // The file is private, since the user may put keys in it.
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(config::TEMPLATE.as_bytes())?;
        std::fs::write(folder.join("toolgate.schema.json"), config::schema())
    };
    write().map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => format!("{} exists already, and is kept", path.display()),
        _ => format!("cannot write {}: {cause}", path.display()),
    })?;
    let next = "Edit it, then check it with `toolgate explain`";
    report::say(io::stdout(), format_args!("wrote {}\n{next}.", path.display()));
    Ok(ExitCode::SUCCESS)
}
