//! `toolgate init`: writes a config file, and its JSON Schema beside it. The config is a commented template, or is
//! made from another program's settings.

use std::fs::{DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use toolgate_gateway::config::import::{self, Import, Origin};
use toolgate_gateway::{config, printable};

use crate::output::report;
use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Carry over another program's agents, plugins, skills and MCP servers
    #[arg(long, value_name = "PROGRAM", conflicts_with = "schema")]
    #[arg(value_parser = PossibleValuesParser::new(import::ORIGINS).try_map(|name| name.parse::<Origin>()))]
    from: Option<Origin>,

    /// That program's settings [default: its usual file]
    #[arg(requires = "from")]
    file: Option<PathBuf>,

    /// Print the config instead of writing it
    #[arg(long, conflicts_with = "schema")]
    print: bool,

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
    let imported =
        args.from.map(|origin| import::import(origin, args.file.as_deref())).transpose()?;
    let text = imported.as_ref().map_or(config::TEMPLATE, |imported| &imported.config);
    if args.print {
        io::stdout().write_all(text.as_bytes())?;
        imported.iter().for_each(|imported| summarize(io::stderr(), imported));
        return Ok(ExitCode::SUCCESS);
    }
    let path = config::path(args.config.as_deref()).ok_or("there is no home; pass --config")?;
    let write = || {
        let folder = std::path::absolute(&path)?.with_file_name("");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // The file is private, since the user may put keys in it.
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
        file.write_all(text.as_bytes())?;
        std::fs::write(folder.join("toolgate.schema.json"), config::schema())
    };
    write().map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => format!(
            "{} exists already, and is kept\nhint: --print shows what would be written",
            path.display()
        ),
        _ => format!("cannot write {}: {cause}", path.display()),
    })?;
    imported.iter().for_each(|imported| summarize(io::stdout(), imported));
    let next = "Edit it, then check it with `toolgate explain`";
    report::say(io::stdout(), format_args!("wrote {}\n{next}.", path.display()));
    Ok(ExitCode::SUCCESS)
}

fn summarize(mut stream: impl Write, Import { file, carried, variables, left_out, .. }: &Import) {
    let carried = carried
        .iter()
        .map(|(section, names)| format!("{section} {}", names.join(", ")).trim_end().into());
    let variables = variables.iter().map(|(name, key)| format!("{name}, from {key}"));
    let lists: [(_, Vec<String>); 3] = [
        (
            format!("Carried over from {}:", printable::text(&file.to_string_lossy())),
            carried.collect(),
        ),
        ("No secret was copied. Set these variables:".into(), variables.collect()),
        ("Not carried:".into(), left_out.clone()),
    ];
    for (heading, lines) in lists.iter().filter(|(_, lines)| !lines.is_empty()) {
        report::say(&mut stream, heading);
        lines
            .iter()
            .for_each(|line| report::say(&mut stream, format_args!("  {}", printable::text(line))));
    }
}
