//! `toolgate plugins`: lists, installs and removes plugins.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use toolgate_gateway::config::{Config, plugins};
use toolgate_gateway::printable;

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
    /// Copy a plugin to $XDG_CONFIG_HOME/toolgate/plugins
    Install {
        /// A folder or a git URL
        from: String,
    },
    /// Delete an installed plugin
    Remove {
        /// As `plugins list` gives it
        name: String,
    },
}

pub(crate) fn main(args: Args) -> Outcome {
    let say = |line: String| report::say(io::stdout(), printable::text(&line));
    match args.action {
        Action::List { config } => {
            for plugin in Config::load(config.as_deref(), &Default::default())?.library()?.all() {
                let place =
                    plugin.folder.as_ref().map_or("bundled".into(), |at| at.display().to_string());
                let tools = plugin.tool_names().collect::<Vec<_>>().join(", ");
                say(format!("{:<12}{} (tools: {tools}; {place})", plugin.name, plugin.description));
            }
        }
        Action::Install { from } => {
            let name = plugins::install(&from)?.name.clone();
            say(format!(
                "installed {name}. It will run with your rights; turn it on with --tools all,{name}"
            ));
        }
        Action::Remove { name } => {
            plugins::remove(&name)?;
            say(format!("removed {name}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}
