//! The Activity view: a row for each call in the journal that matches the filters.
//!
//! A [`List`] holds still while it is read. Its rows show their calls' progress, but later calls are only counted.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Deserialize;
use toolgate_gateway::journal::{Attribution, Filter, Log, Record, Status, summary};
use toolgate_gateway::{StartError, ToolError, time_arg};

use super::call::undone_badge;
use super::events::Piece;
use super::parts::{self, Icon, badge, counted, plain};

const NAMED_FILES: usize = 3;
/// How long after its arrival a call may still be missing from the journal.
const WRITE_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// After this time a call has most likely ended, and so has all the text that a search could match.
const SETTLING_TIME: SignedDuration = SignedDuration::from_mins(10);
const TICK: SignedDuration = SignedDuration::from_micros(1);

/// The fields of [`filters`], and how much the page shows.
#[derive(Clone, Deserialize)]
pub(super) struct Query {
    /// How many calls. Absent if the page shows another view.
    activity: Option<u32>,
    /// The time of the latest call that the page has shown.
    pin: Option<String>,
    file: Option<String>,
    text: Option<String>,
    session: Option<String>,
    agent: Option<String>,
    decision: Option<String>,
    since: Option<String>,
    until: Option<String>,
}

#[derive(Clone)]
pub(super) struct List {
    /// For the calls that came after those in `calls`.
    later: Filter,
    later_count: u64,
    /// The part of `later_count` that `later` no longer covers.
    settled_count: u64,
    /// Oldest first.
    calls: Vec<Record>,
    is_cut: bool,
    is_filtered: bool,
    undo_version: i64,
}

pub(super) fn filters() -> Markup {
    let field = |name: &str, label: &str, example: &str| {
        html! { label.field.short { (label) input type="search" name=(name) placeholder=(example) autocomplete="off"; } }
    };
    html! {
        form #filters role="search" aria-label="Calls" {
            (field("text", "Text", "a command, an error, an id")) (field("file", "File", "any part of a path"))
            (field("session", "Session", "an id, or last")) (field("agent", "Agent", ""))
            label.field.short {
                "Decision"
                select name="decision" {
                    @for (value, label) in [("", "any"), ("allow", "allowed"), ("deny", "denied"), ("ask", "waiting")] {
                        option value=(value) { (label) }
                    }
                }
            }
            (field("since", "Since", "2h, or a date")) (field("until", "Until", "30m, or a date"))
            button { "Find" }
        }
    }
}

impl Query {
    pub(super) fn is_shown(&self) -> bool {
        self.activity.is_some()
    }

    fn filter(&self, log: &Log, workspace: Option<String>) -> Result<Filter, ToolError> {
        let time = |name: &str, text: &Option<String>| {
            text.as_deref()
                .map(time_arg::parse)
                .transpose()
                .map_err(|why| StartError::new(format!("{name}: {why}")))
        };
        let all = Filter { workspace, ..Filter::default() };
        let named = self
            .text
            .as_deref()
            .filter(|text| text.len() >= 8)
            .and_then(|digits| log.get(digits).ok());
        Ok(Filter {
            text: self.text.clone().filter(|_| named.is_none()),
            ids: named.iter().map(|call| call.id).collect(),
            path_part: self.file.as_ref().map(|part| part.trim_start_matches("./").into()),
            session: self
                .session
                .as_ref()
                .map(|typed| log.session_named(typed, &all))
                .transpose()?,
            agent: self.agent.clone(),
            decision: self.decision.clone(),
            since: time("Since", &self.since)?,
            until: time("Until", &self.until)?,
            ..all
        })
    }
}

impl List {
    /// Reads the list for the first time, or brings `known` up to date.
    pub(super) async fn read(
        known: Option<Self>,
        query: Query,
        workspace: Option<String>,
    ) -> Result<Self, ToolError> {
        Log::read_off_thread(move |log| match known.map(|list| list.updated(log)).transpose()? {
            Some(list) if !list.calls.is_empty() || list.later_count == 0 => Ok(list),
            _ => Self::new(log, &query, workspace)?.updated(log),
        })
        .await
    }

    fn new(log: &Log, query: &Query, workspace: Option<String>) -> Result<Self, ToolError> {
        let is_filtered = |filter: &Filter| {
            *filter != Filter { workspace: workspace.clone(), ..Filter::default() }
        };
        let (filter, count) =
            (query.filter(log, workspace.clone())?, query.activity.unwrap_or_default());
        let (undo_version, began) = (log.undo_version()?, Timestamp::now() - WRITE_DELAY);
        let pin = query.pin.as_ref().and_then(|pin| pin.parse().ok());
        let calls = log.latest(
            &Filter { until: pin.into_iter().chain(filter.until).min(), ..filter.clone() },
            count,
        )?;
        let since = newest(&calls).map_or(began, |time| time + TICK);
        Ok(Self {
            is_cut: calls.len() >= count as usize,
            is_filtered: is_filtered(&filter),
            later: Filter { since: filter.since.max(Some(since)), ..filter },
            later_count: 0,
            settled_count: 0,
            calls,
            undo_version,
        })
    }

    fn updated(mut self, log: &Log) -> Result<Self, ToolError> {
        let undo_version = log.undo_version()?;
        for call in &mut self.calls {
            let is_open = matches!(call.status, Status::Running | Status::Waiting)
                || call.attribution == Some(Attribution::Pending);
            if (is_open || undo_version != self.undo_version)
                && let Some(now) = log.find(call.id)?.pop()
            {
                *call = now;
            }
        }
        // A search reads every call that it counts, so the older calls are counted only once.
        let settled = Timestamp::now() - SETTLING_TIME;
        if self.later.since.is_some_and(|since| since < settled - SETTLING_TIME) {
            let until = self.later.until.into_iter().chain([settled]).min();
            self.settled_count += log.count(&Filter { until, ..self.later.clone() })?;
            self.later.since = Some(settled + TICK);
        }
        Ok(Self { later_count: self.settled_count + log.count(&self.later)?, undo_version, ..self })
    }

    pub(super) fn pieces(&self) -> Vec<Piece<'static>> {
        let head = html! {
            p #activity-head role="status" data-pin=[newest(&self.calls)] {
                @match (self.calls.len(), self.later_count) {
                    (0, _) if self.is_filtered => "No call matches.",
                    (0, _) => "No call has run here yet.",
                    (count, 0) => { @if self.is_cut { "The latest " } (counted(count, "call")) },
                    (_, later) => button.quiet data-do="latest" { (Icon::Retry) "Show " (counted(later as usize, "new call")) },
                }
            }
        };
        let more = self.is_cut.then(|| {
            Piece::of("more", html! { p { button data-do="more" { "Show earlier calls" } } })
        });
        let rows = self.calls.iter().rev().map(|call| Piece::of(call.id, row(call)));
        [Piece::of("head", head)].into_iter().chain(rows).chain(more).collect()
    }
}

fn newest(calls: &[Record]) -> Option<Timestamp> {
    calls.iter().filter_map(|call| call.time.parse().ok()).max()
}

fn row(call: &Record) -> Markup {
    let files = Vec::from_iter(
        call.changes.iter().flatten().filter(|it| !it.is_routine()).map(|it| &*it.path),
    );
    let tone = match call.status {
        Status::Done => "good",
        Status::Running => "busy",
        Status::Waiting | Status::Cancelled | Status::Unfinished => "warn",
        Status::Failed | Status::Denied | Status::Refused => "bad",
    };
    html! {
        details.call data-call=(call.id) {
            summary {
                (Icon::Chevron)
                b { (plain(&format!("{:.40}", call.tool))) }
                code { (plain(&format!("{:.200}", summary(&call.params)))) }
                @if call.undone_by.is_some() { (undone_badge(call)) }
                @if let (Status::Done, Some(code)) = (call.status, call.exit_code) {
                    (parts::exit_badge(code))
                } @else {
                    (badge(tone, call.status.to_string()))
                }
                small {
                    time datetime=(call.time) { (time_arg::local(&call.time)) } " · " (plain(&call.client))
                    @if let Some(agent) = &call.agent { " as " (plain(agent)) }
                    @if !files.is_empty() {
                        " · changed " span.files { (plain(&files[..files.len().min(NAMED_FILES)].join(", "))) }
                        @if files.len() > NAMED_FILES { " and " (files.len() - NAMED_FILES) " more" }
                    }
                }
            }
            // The server ignores the query. It changes with the status, which makes the page reload this.
            div data-load={"ui/calls/" (call.id) "/details?" (call.status)} {}
        }
    }
}
