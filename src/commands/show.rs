//! `toolgate show`: prints one call from the journal, with its output, its child calls and its changes.

use std::io::{self, Write};
use std::process::ExitCode;

use toolgate_gateway::journal::{Attribution, Filter, Log, Record, Status};
use toolgate_gateway::{printable, time_arg};

use crate::output::calls;
use crate::output::changes::{self, Color};
use crate::process::Outcome;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A call's id, or its first digits
    id: String,

    /// As `log --json` has it, and with `output`, `diffs` and `left_out`
    #[arg(long)]
    json: bool,

    #[arg(long, value_name = "WHEN", default_value = "auto")]
    color: Color,
}

pub(crate) fn main(args: &Args) -> Outcome {
    let log = Log::open()?;
    let call = log.get(&args.id)?;
    let (output, mut out) = (log.output(&call)?, io::stdout().lock());
    if args.json {
        let mut whole = serde_json::json!(call);
        whole["output"] = output.into();
        whole["diffs"] = serde_json::json!(log.diffs(&call)?);
        whole["left_out"] = log.left_out(&call)?.into();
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
    let has_changes = call.changes.as_ref().is_some_and(|changed| !changed.is_empty());
    let is_worth_saying = |&known: &Attribution| has_changes || known != Attribution::Exact;
    let rows = calls::rows(&[
        ("time", Some(&time_arg::local(&call.time))),
        ("tool", Some(&call.tool)),
        ("agent", call.agent.as_deref()),
        ("caller", Some(&call.caller)),
        ("session", Some(&format!("{} ({})", call.session, call.client))),
        ("tag", call.conversation.as_deref()),
        ("parent", call.parent.map(String::from).as_deref()),
        ("workspace", Some(&call.workspace)),
        ("runtime", call.runtime.as_deref()),
        ("folder", call.cwd.as_deref()),
        ("decision", Some(&format!("{}, by {}", call.decision, call.decided_by))),
        ("outcome", Some(&outcome)),
        ("undone by", call.undone_by.map(String::from).as_deref()),
        ("except", Some(&*call.not_undone.join(", ")).filter(|paths| !paths.is_empty())),
        ("note", call.attribution.filter(is_worth_saying).map(Attribution::meaning)),
    ]);
    write!(out, "call {}\n{rows}{}", call.id, printable::arguments(&call.params))?;
    for (label, text) in [("error", &call.error), ("output", &output)] {
        text.iter().try_for_each(|text| write!(out, "{label}\n{}", printable::block(text)))?;
    }
    list_children(&log, &call, &mut out)?;
    if let Some(changed) = call.changes.as_ref().filter(|changed| !changed.is_empty()) {
        write!(out, "changes\n{}", changes::list(changed))?;
    }
    if let left_out @ [_, ..] = &log.left_out(&call)?[..] {
        writeln!(out, "not tracked")?;
        left_out.iter().try_for_each(|line| writeln!(out, "  {}", printable::text(line)))?;
    }
    for diff in log.diffs(&call)? {
        write!(out, "{}", changes::diff(&diff, args.color))?;
    }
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
