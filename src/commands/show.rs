use std::io::{self, Write};
use std::process::ExitCode;

use toolgate_gateway::IdPrefix;
use toolgate_gateway::journal::{Filter, Log, Record, Status};

use super::Outcome;
use crate::{calls, moment, printable};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A call's id, or its first digits
    id: String,

    /// As `log --json` has it, and with `output`
    #[arg(long)]
    json: bool,
}

pub(crate) fn main(args: &Args) -> Outcome {
    let (log, prefix) = (Log::open()?, args.id.parse::<IdPrefix>()?);
    let call = match &log.find(prefix)?[..] {
        [] => {
            return Err(format!("no call has the id {}; `toolgate log` lists them", args.id).into());
        }
        [call] => call.clone(),
        _ => return Err(format!("more than one id begins with {}", args.id).into()),
    };
    let (output, mut out) = (log.output(&call)?, io::stdout().lock());
    if args.json {
        let mut whole = serde_json::json!(call);
        whole["output"] = output.into();
        writeln!(out, "{}", printable::json(&whole))?;
        return Ok(ExitCode::SUCCESS);
    }

    let outcome = match (call.status, call.duration_ms) {
        (Status::Unfinished, _) => {
            "unfinished: toolgate died first. It may have had effects".into()
        }
        (_, Some(duration)) => format!("{}, after {duration:.1} ms", calls::outcome(&call)),
        _ => calls::outcome(&call),
    };
    let rows = calls::rows(&[
        ("time", Some(&moment::local(&call.time))),
        ("tool", Some(&call.tool)),
        ("agent", call.agent.as_deref()),
        ("caller", Some(&call.caller)),
        ("tag", call.conversation.as_deref()),
        ("parent", call.parent.map(String::from).as_deref()),
        ("workspace", Some(&call.workspace)),
        ("runtime", call.runtime.as_deref()),
        ("folder", call.cwd.as_deref()),
        ("decision", Some(&format!("{}, by {}", call.decision, call.decided_by))),
        ("outcome", Some(&outcome)),
    ]);
    write!(out, "call {}\n{rows}{}", call.id, calls::arguments(&call.params))?;
    for (label, text) in [("error", &call.error), ("output", &output)] {
        text.iter().try_for_each(|text| write!(out, "{label}\n{}", printable::block(text)))?;
    }
    list_children(&log, &call, &mut out)?;
    Ok(ExitCode::SUCCESS)
}

fn list_children(
    log: &Log,
    call: &Record,
    out: &mut impl Write,
) -> Result<(), Box<dyn std::error::Error>> {
    let (workspace, since) = (Some(call.workspace.clone()), Some(call.time.parse()?));
    let filter = Filter { workspace, since, parent: Some(call.id), ..Filter::default() };
    let (mut cursor, mut heading) = (log.start(&filter, None)?, "led to\n");
    while let page @ [_, ..] = &log.read(&filter, &mut cursor)?[..] {
        for child in page {
            writeln!(out, "{}  {}", std::mem::take(&mut heading), calls::line(child))?;
        }
    }
    Ok(())
}
