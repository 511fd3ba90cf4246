//! Formats calls for `log`, `show` and `approvals`.

use toolgate_gateway::journal::{Attribution, Record, Session, Status, summary};
use toolgate_gateway::{printable, time_arg};

const MAX_SUMMARY: usize = 100;

/// Formats a call as one line. The text that the agent chose comes last, so it cannot fake the other
/// columns.
pub(crate) fn line(call: &Record) -> String {
    line_with(call, "")
}

/// `counts` is about the other calls that the line stands for.
pub(super) fn line_with(call: &Record, counts: &str) -> String {
    let (id, time, agent) = (call.id, time_arg::local(&call.time), call.agent.as_deref());
    let tool = if call.tool.is_empty() { "-" } else { &call.tool };
    let what = printable::text(&format!("{tool:.40}  {}", summary(&call.params)));
    let cut = if what.chars().count() > MAX_SUMMARY { "…" } else { "" };
    let (outcome, agent) = (outcome(call), agent.unwrap_or("-"));
    let draft = call.draft.as_ref().map(|name| format!("[draft {name}] ")).unwrap_or_default();
    format!(
        "{id}  {time}  {agent:<8}  {outcome:<10}  {draft}{}{counts}{what:.MAX_SUMMARY$}{cut}",
        changed(call)
    )
}

pub(crate) fn session_line(session: &Session) -> String {
    let Session { id, calls, denied, files_changed, .. } = session;
    let [client, first_call] =
        [&session.client, &session.first_call].map(|text| printable::text(text));
    let counts = [(calls, "call"), (files_changed, "file")]
        .map(|(count, noun)| format!("{count:>4} {noun}{}", if *count == 1 { " " } else { "s" }));
    let denied = if *denied > 0 { format!("[{denied} denied] ") } else { String::new() };
    let time = time_arg::local(&session.started_at);
    format!("{id}  {time}  {}  {denied}{client:<12.30}  {first_call:.60}", counts.join(" "))
}

fn changed(call: &Record) -> String {
    let count = call.changes.as_ref().map_or(0, Vec::len);
    match (call.undone_by, call.attribution) {
        _ if count == 0 => String::new(),
        (Some(_), _) if !call.not_undone.is_empty() => format!("[{count} changed, partly undone] "),
        (Some(_), _) => format!("[{count} changed, undone] "),
        (_, Some(Attribution::Exact) | None) => format!("[{count} changed] "),
        (_, Some(attribution)) => format!("[{count} changed, {attribution}] "),
    }
}

pub(crate) fn outcome(call: &Record) -> String {
    match (call.status, call.exit_code) {
        (Status::Done, Some(code)) => format!("exit {code}"),
        (status, _) => status.to_string(),
    }
}

/// Formats the rows that have a value, one on each line.
pub(crate) fn rows(rows: &[(&str, Option<&str>)]) -> String {
    let row = |&(label, value): &(&str, Option<&str>)| {
        Some(format!("  {label:<10}{}\n", printable::text(value?)))
    };
    rows.iter().filter_map(row).collect()
}
