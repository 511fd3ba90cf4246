//! `toolgate approvals`: lists or answers the calls that wait in any of the user's running toolgates.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use toolgate_gateway::approvals::{Answer, Question};
use toolgate_gateway::operator::socket;
use toolgate_gateway::{IdPrefix, printable, time_arg};

use crate::output::calls;
use crate::process::Outcome;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(disable_help_subcommand = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    reply: Option<Reply>,

    /// List them as a JSON array
    #[arg(long)]
    json: bool,

    /// Keep running, and print each new call. While this runs, a blocked host asks for approval too
    #[arg(long, short)]
    follow: bool,
}

#[derive(clap::Subcommand)]
enum Reply {
    /// Let a waiting call run
    Allow {
        /// Its id, or the first digits
        id: String,

        /// Also this agent's later calls of this tool in this runtime, until toolgate exits
        #[arg(long)]
        always: bool,

        /// As --always, and in later runs too: add it to this workspace's `projects` entry in the config
        #[arg(long)]
        save: bool,
    },
    /// Refuse a waiting call
    Deny {
        /// Its id, or the first digits
        id: String,

        /// Words for the model
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
}

pub(crate) async fn main(args: Args) -> Outcome {
    let (waiting, mut out) = (socket::waiting().await?, io::stdout());
    let (id, answer, verb) = match args.reply {
        Some(Reply::Allow { id, always, save }) => (
            id,
            Answer { save, ..Answer::allow(always || save) },
            if save { "allowed and saved" } else { "allowed" },
        ),
        Some(Reply::Deny { id, note }) => (id, Answer::deny(note), "denied"),
        None if args.follow => return follow(args.json).await,
        None => {
            let list = if args.json { printable::json(&waiting) } else { describe(&waiting) };
            writeln!(out, "{list}")?;
            return Ok(ExitCode::SUCCESS);
        }
    };
    let prefix: IdPrefix = id.parse()?;
    let mut matching = waiting.iter().filter(|call| prefix.matches(call.id));
    match (matching.next(), matching.next()) {
        (Some(_), Some(_)) => Err(format!("more than one id begins with {id}").into()),
        (Some(call), None) if socket::answer(call.id, answer).await? => {
            writeln!(out, "{verb} {}", call.id)?;
            Ok(ExitCode::SUCCESS)
        }
        _ => Err(format!("no call {id} is waiting; `toolgate show {id}` says how it ended").into()),
    }
}

async fn follow(as_json: bool) -> Outcome {
    let mut shown = Vec::new();
    loop {
        let waiting = socket::waiting().await?;
        for call in waiting.iter().filter(|call| !shown.contains(&call.id)) {
            let text = if as_json {
                printable::json(call)
            } else {
                describe(std::slice::from_ref(call)) + "\n"
            };
            writeln!(io::stdout(), "{text}")?;
        }
        shown = waiting.iter().map(|call| call.id).collect();
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

fn describe(waiting: &[Question]) -> String {
    let one = |call: &Question| {
        let rows = calls::rows(&[
            ("tool", Some(&call.tool)),
            ("parent", call.parent.map(String::from).as_deref()),
            ("agent", call.agent.as_deref()),
            ("caller", Some(&call.caller)),
            ("runtime", call.runtime.as_deref()),
            ("workspace", Some(&call.workspace)),
            ("folder", call.cwd.as_deref()),
            ("asked as", Some(&call.reason)),
            ("expires", Some(&time_arg::local(&call.expires_at))),
        ]);
        format!("call {}\n{rows}{}\n", call.id, printable::arguments(&call.params))
    };
    match waiting.iter().map(one).collect::<String>() {
        list if list.is_empty() => "no call is waiting".into(),
        list => {
            list + "Answer with `toolgate approvals allow ID [--always | --save]`, or `deny ID`."
        }
    }
}
