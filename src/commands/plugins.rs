//! `toolgate plugins`: lists, installs and removes plugins.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use toolgate_gateway::config::Config;
use toolgate_gateway::config::plugins::{self, Installation};
use toolgate_gateway::{Plugin, printable};

use crate::output::report;
use crate::process::Outcome;

#[derive(clap::Args)]
#[command(disable_help_subcommand = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the bundled, installed and configured plugins
    List {
        /// The config [default: $XDG_CONFIG_HOME/toolgate/config.json5]
        #[arg(long, env = "TOOLGATE_CONFIG", value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Copy a plugin, or all the plugins of a package, to $XDG_CONFIG_HOME/toolgate/plugins
    Install {
        /// A folder, a git URL or npm:PACKAGE[@VERSION]
        from: String,
    },
    /// Delete an installed plugin
    Remove {
        /// As `plugins list` gives it, or npm:PACKAGE for all of a package's
        name: String,
    },
}

pub(crate) fn main(args: Args) -> Outcome {
    let say = |line: String| report::say(io::stdout(), printable::text(&line));
    match args.action {
        Action::List { config } => {
            let config = Config::load(config.as_deref(), &Default::default())?;
            let library = config.library()?;
            let width = library.all().map(|plugin| plugin.name.len()).fold(11, usize::max);
            for plugin in library.all() {
                let place =
                    plugin.folder.as_ref().map_or("bundled".into(), |at| at.display().to_string());
                let tools = plugin.tool_names().collect::<Vec<_>>().join(", ");
                let state = library
                    .obstacle(&plugin.name)
                    .map_or(format!("tools: {tools}"), |why| format!("cannot run: {why}"));
                say(format!("{:<width$} {} ({state}; {place})", plugin.name, plugin.description));
            }
        }
        Action::Install { from } => {
            let Installation { installed, refused } = plugins::install(&from)?;
            for Plugin { name, is_beige, .. } in installed.iter().map(Arc::as_ref) {
                let rights = if *is_beige { "in a sandbox of its own" } else { "with your rights" };
                say(format!(
                    "installed {name}. It will run {rights}; turn it on with --tools all,{name}"
                ));
            }
            refused.iter().for_each(|(name, why)| say(format!("left out {name}: {why}")));
            if installed.iter().any(|plugin| plugin.is_beige) {
                say("Such a sandbox has no files and no hosts until you grant them, under plugins.NAME.sandbox in the config.".into());
            }
        }
        Action::Remove { name } => say(format!("removed {}", plugins::remove(&name)?.join(", "))),
    }
    Ok(ExitCode::SUCCESS)
}
