//! Reads the journal. A [`Log`] returns the [`Record`] of each call that matches a [`Filter`], a page at
//! a time, and a [`Cursor`] marks where the next page starts.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::types::{FromSqlError, Value as Sql};
use rusqlite::{Connection, Row, params_from_iter};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::sessions::{CLIENT, SESSION};
use super::{Attribution, Status};
use crate::base::call_id::{CallId, IdPrefix, RANDOM_BITS};
use crate::base::error::{StartError, ToolError};
use crate::base::lease::Lease;
use crate::base::state::State;
use crate::model::draft::DraftView;
use crate::model::tools;
use crate::store::changes::Changed;

/// The most rows in one read. No read stays open between pages, so a waiting pager holds up no writer.
const PAGE: usize = 500;
const MAX_LATEST: u32 = 10_000;

const COLUMNS: &str = "seq, id, time_us, agent, tool, params, runtime, cwd, parent, decision,
    decided_by, exit_code, duration_us, status, writer, caller, conversation, error,
    (SELECT path FROM workspaces WHERE id = workspace), tree, unsettled IS NOT NULL,
    (SELECT place FROM trees WHERE id = tree)";

const TOUCHES: &str =
    "EXISTS (SELECT 1 FROM (SELECT ? AS folder) WHERE instr(calls.path || '/', folder) = 1
    OR EXISTS (SELECT 1 FROM workspaces, blame JOIN changes USING (snapshot)
        WHERE workspaces.id = calls.workspace AND call = calls.seq
        AND instr(rtrim(workspaces.path, '/') || '/' || changes.path || '/', folder) = 1))";

const TOUCHES_PART: &str = "EXISTS (SELECT 1 FROM (SELECT ? AS part) WHERE instr(calls.path, part)
    OR EXISTS (SELECT 1 FROM workspaces, blame JOIN changes USING (snapshot)
        WHERE workspaces.id = calls.workspace AND call = calls.seq
        AND instr(rtrim(workspaces.path, '/') || '/' || changes.path, part)))";

/// The arguments are stored as JSON, so they are searched for the text as JSON spells it.
const MENTIONS: &str = "EXISTS (SELECT 1 FROM (SELECT lower(?) AS word)
    WHERE instr(lower(params), substr(json_quote(word), 2, length(json_quote(word)) - 2))
    OR instr(lower(concat_ws(' ', tool, output, error)), word))";

pub struct Log {
    pub(super) state: State,
    pub(super) connection: Connection,
}

#[derive(Default, Clone, PartialEq)]
pub struct Filter {
    /// `None` matches every workspace.
    pub workspace: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub agent: Option<String>,
    pub conversation: Option<String>,
    pub tool: Option<String>,
    /// A session's whole id.
    pub session: Option<String>,
    /// If there are any, only these calls match.
    pub ids: Vec<CallId>,
    pub parent: Option<CallId>,
    pub has_no_parent: bool,
    pub has_changes: bool,
    pub is_denied: bool,
    /// A file or folder that the call names or has changed, as an absolute path.
    pub path: Option<String>,
    /// Any part of such a path.
    pub path_part: Option<String>,
    /// Any part of the call's tool, arguments, output or error. The case of ASCII letters is ignored.
    pub text: Option<String>,
    /// `allow`, `deny` or `ask`.
    pub decision: Option<String>,
}

/// The position in the journal at which the next read starts.
#[derive(Clone, Copy)]
pub struct Cursor(i64);

/// One call.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Record {
    #[serde(skip)]
    pub(super) seq: i64,
    #[serde(skip)]
    pub(super) tree: Option<i64>,
    pub id: CallId,
    /// When it arrived, in RFC 3339.
    pub time: String,
    pub agent: Option<String>,
    pub tool: String,
    pub params: Value,
    pub runtime: Option<String>,
    pub cwd: Option<String>,
    /// The call that made this one.
    pub parent: Option<CallId>,
    /// `allow` or `deny`; `ask` until there is an answer.
    pub decision: String,
    pub decided_by: String,
    pub exit_code: Option<i32>,
    pub duration_ms: Option<f64>,
    /// Null if they were not tracked, or are listed under its parent.
    pub changes: Option<Vec<Changed>>,
    pub attribution: Option<Attribution>,
    pub undone_by: Option<CallId>,
    /// The first few paths that its undo could not restore. Absent if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub not_undone: Vec<String>,
    pub status: Status,
    /// The frontend that the call came through, and the key if there was one.
    pub caller: String,
    pub conversation: Option<String>,
    pub session: String,
    /// The name that an MCP client gave, or else the frontend's.
    pub client: String,
    pub workspace: String,
    /// The draft in which it could change files. Absent if there is none, or if the draft was sent elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft: Option<String>,
    pub error: Option<String>,
}

impl Log {
    pub fn open() -> Result<Self, StartError> {
        let state = State::open()?;
        Ok(Self { connection: super::open(&state)?, state })
    }

    /// Runs `read` on a blocking thread, so that a long read does not stall async code.
    pub async fn read_off_thread<T: Send + 'static>(
        read: impl FnOnce(&Self) -> Result<T, ToolError> + Send + 'static,
    ) -> Result<T, ToolError> {
        let reading = tokio::task::spawn_blocking(|| read(&Self::open()?));
        reading.await.map_err(|cause| ToolError::new(cause.to_string()))?
    }

    /// How long the calls of `workspace` are kept, if that has been set.
    pub fn retention(&self, workspace: &str) -> Result<Option<Duration>, StartError> {
        let stored = self.number(
            "SELECT (SELECT retention_us FROM workspaces WHERE path = ?)",
            vec![workspace.to_owned().into()],
        )?;
        Ok(stored.map(|micros| Duration::from_micros(micros.cast_unsigned())))
    }

    /// The call whose id begins with `digits`. It is an error if there is none, or more than one.
    pub fn get(&self, digits: &str) -> Result<Record, StartError> {
        match &self.find(digits.parse::<IdPrefix>().map_err(StartError::new)?)?[..] {
            [] => Err(StartError::new(format!(
                "no call has the id {digits}; `toolgate log` lists them"
            ))),
            [call] => Ok(call.clone()),
            _ => Err(StartError::new(format!("more than one id begins with {digits}"))),
        }
    }

    /// The workspace that `folder` lies in, as far as the journal knows.
    pub fn workspace_around<'a>(&self, folder: &'a Path) -> Result<&'a Path, StartError> {
        for around in folder.ancestors() {
            if self.knows(around)? {
                return Ok(around);
            }
        }
        Ok(folder)
    }

    pub fn knows(&self, workspace: &Path) -> Result<bool, StartError> {
        let known = self.connection.prepare_cached("SELECT 1 FROM workspaces WHERE path = ?");
        known.and_then(|mut known| known.exists([workspace.to_string_lossy()])).map_err(unreadable)
    }

    /// A cursor just before the first match, or before the `last` matches if that is given.
    pub fn start(&self, filter: &Filter, last: Option<u32>) -> Result<Cursor, StartError> {
        let (end, (span, values)) = (self.end()?, filter.span());
        let sql = format!("SELECT min(seq) - 1 FROM calls INDEXED BY calls_by_time WHERE {span}");
        let first = self.number(&sql, values)?.unwrap_or(end.0);
        let Some(last) = last else { return Ok(Cursor(first)) };
        let (conditions, values) = filter.conditions();
        let sql = format!(
            "SELECT (SELECT seq FROM calls NOT INDEXED WHERE seq > {first} AND {conditions}
                ORDER BY seq DESC LIMIT 1 OFFSET {last})"
        );
        Ok(Cursor(self.number(&sql, values)?.unwrap_or(first)))
    }

    /// The next page of matches, oldest first. It is empty at the end of the journal.
    pub fn read(&self, filter: &Filter, cursor: &mut Cursor) -> Result<Vec<Record>, StartError> {
        let (Cursor(after), Cursor(end)) = (*cursor, self.end()?);
        let (conditions, values) = filter.conditions();
        let rest = format!(
            "NOT INDEXED WHERE seq > {after} AND seq <= {end} AND {conditions}
                ORDER BY seq LIMIT {PAGE}"
        );
        let records = self.select(&rest, values)?;
        *cursor = Cursor(records.get(PAGE - 1).map_or(end, |last| last.seq));
        Ok(records)
    }

    /// The last `count` matches, oldest first.
    pub fn latest(&self, filter: &Filter, count: u32) -> Result<Vec<Record>, StartError> {
        let (Cursor(first), (conditions, values)) =
            (self.start(filter, None)?, filter.conditions());
        let count = count.min(MAX_LATEST);
        let mut calls = self.select(
            &format!(
                "NOT INDEXED WHERE seq > {first} AND {conditions} ORDER BY seq DESC LIMIT {count}"
            ),
            values,
        )?;
        calls.reverse();
        Ok(calls)
    }

    /// The calls whose ids begin with `prefix`. It returns at most two, which is enough to show an
    /// ambiguity.
    pub fn find(&self, prefix: impl Into<IdPrefix>) -> Result<Vec<Record>, StartError> {
        let IdPrefix { bits, mask } = prefix.into();
        let (time, time_mask) = (bits >> RANDOM_BITS, mask >> RANDOM_BITS);
        let in_index = if mask == u64::MAX { String::new() } else { format!("& {time_mask}") };
        let rest = format!(
            "INDEXED BY calls_by_time WHERE workspace IN (SELECT id FROM workspaces)
                AND time_us {in_index} = {time} AND id & ? = ? LIMIT 2"
        );
        self.select(&rest, [mask, bits].map(|number| number.cast_signed().into()).into())
    }

    pub fn count(&self, filter: &Filter) -> Result<u64, StartError> {
        let (conditions, values) = filter.conditions();
        let sql = format!("SELECT count(*) FROM calls INDEXED BY calls_by_time WHERE {conditions}");
        Ok(self.number(&sql, values)?.unwrap_or(0).cast_unsigned())
    }

    /// Changes with every undo and redo.
    pub fn undo_version(&self) -> Result<i64, StartError> {
        Ok(self.number("SELECT max(undo) FROM undos", Vec::new())?.unwrap_or(0))
    }

    /// The part of the call's reply that the journal stored.
    pub fn output(&self, call: &Record) -> Result<Option<String>, StartError> {
        let sql = "SELECT (SELECT output FROM calls WHERE seq = ? AND id = ?)";
        self.connection.query_row(sql, (call.seq, call.id), |row| row.get(0)).map_err(unreadable)
    }

    fn end(&self) -> Result<Cursor, StartError> {
        Ok(Cursor(self.number("SELECT max(seq) FROM calls", Vec::new())?.unwrap_or(0)))
    }

    fn number(&self, sql: &str, values: Vec<Sql>) -> Result<Option<i64>, StartError> {
        self.connection
            .query_row(sql, params_from_iter(values), |row| row.get(0))
            .map_err(unreadable)
    }

    pub(super) fn select(&self, rest: &str, values: Vec<Sql>) -> Result<Vec<Record>, StartError> {
        let query = || {
            let mut select = self
                .connection
                .prepare(&format!("SELECT {COLUMNS}, {SESSION}, {CLIENT} FROM calls {rest}"))?;
            select.query_map(params_from_iter(&values), parse)?.collect::<Result<Vec<_>, _>>()
        };
        let mut rows = query().map_err(unreadable)?;
        let open = rows.iter().filter(|(record, ..)| record.status.is_open());
        let mut dead: Vec<_> = open.map(|(_, writer, _)| writer.clone()).collect();
        dead.dedup();
        dead.retain(|writer| !Lease::is_held(&self.state, writer));
        if !dead.is_empty() {
            // The writer may have finished the call and exited since the first query.
            rows = query().map_err(unreadable)?;
        }
        let close_if_dead = |record: Record, writer: String| match record.status {
            Status::Running if dead.contains(&writer) => {
                Record { status: Status::Unfinished, ..record }
            }
            Status::Waiting if dead.contains(&writer) => {
                let (decision, decided_by) = ("deny".into(), "no answer".into());
                Record { status: Status::Denied, decision, decided_by, ..record }
            }
            _ => record,
        };
        let complete = |(record, writer, is_unsettled)| {
            let mut record = close_if_dead(record, writer);
            self.add_changes(&mut record, is_unsettled).map(|()| record).map_err(unreadable)
        };
        rows.into_iter().map(complete).collect()
    }
}

impl Filter {
    /// Whether it chooses nothing but a workspace.
    pub(crate) fn is_blank(&self) -> bool {
        Self { workspace: None, ..self.clone() } == Self::default()
    }

    /// Whether it chooses calls by who made them. Only then can it mean the calls in a draft.
    pub(crate) fn names_calls(&self) -> bool {
        !self.ids.is_empty() || self.session.is_some() || self.conversation.is_some()
    }

    /// The conditions that the index can answer.
    fn span(&self) -> (String, Vec<Sql>) {
        let bound = |time: Option<Timestamp>, none| time.map_or(none, Timestamp::as_microsecond);
        let sql = "workspace IN (SELECT id FROM workspaces WHERE ?1 IS NULL OR path = ?1)
            AND time_us BETWEEN ?2 AND ?3";
        let (since, until) = (bound(self.since, i64::MIN), bound(self.until, i64::MAX));
        (sql.into(), vec![self.workspace.clone().into(), since.into(), until.into()])
    }

    pub(super) fn conditions(&self) -> (String, Vec<Sql>) {
        let (mut sql, mut values) = self.span();
        let text = |value: &Option<String>| value.clone().map(Sql::from);
        let folder = self.path.as_ref().map(|path| format!("{}/", path.trim_end_matches('/')));
        let tests: [(&str, _); 9] = [
            ("decision = ?", text(&self.decision)),
            ("agent = ?", text(&self.agent)),
            ("conversation = ?", text(&self.conversation)),
            (
                "tool IN (SELECT value FROM json_each(?))",
                text(&self.tool.as_deref().map(family_names)),
            ),
            ("parent = ?", self.parent.map(Sql::from)),
            (&format!("{SESSION} = ?"), text(&self.session)),
            (TOUCHES, text(&folder)),
            (TOUCHES_PART, text(&self.path_part)),
            (MENTIONS, text(&self.text)),
        ];
        for (test, value) in tests.into_iter().filter_map(|(test, value)| Some((test, value?))) {
            sql += &format!(" AND {test}");
            values.push(value);
        }
        let ids: Vec<_> = self.ids.iter().map(|id| id.0.cast_signed().to_string()).collect();
        for (is_wanted, test) in [
            (!ids.is_empty(), &*format!("id IN ({})", ids.join(","))),
            (self.has_no_parent, "parent IS NULL"),
            (self.has_changes, "EXISTS (SELECT 1 FROM blame WHERE call = seq)"),
            (self.is_denied, "status = 'denied'"),
        ] {
            sql.extend(is_wanted.then(|| format!(" AND {test}")));
        }
        (sql, values)
    }
}

/// The names of all tools in the same family as `name`, as a JSON array.
fn family_names(name: &str) -> String {
    let family = tools::find(name).map(|tool| tool.family);
    let members = tools::catalog().iter().filter(|tool| Some(tool.family) == family);
    members.map(|tool| tool.name).chain([name]).collect::<Value>().to_string()
}

/// A call, its writer, and whether it is unsettled.
fn parse(row: &Row) -> rusqlite::Result<(Record, String, bool)> {
    let time = Timestamp::from_microsecond(row.get(2)?).map_err(FromSqlError::other)?;
    let record = Record {
        seq: row.get(0)?,
        id: row.get(1)?,
        time: format!("{time:.6}"),
        agent: row.get(3)?,
        tool: row.get(4)?,
        params: serde_json::from_str(row.get_ref(5)?.as_str()?)
            .unwrap_or_else(|_| row.get::<_, String>(5).unwrap_or_default().into()),
        runtime: row.get(6)?,
        cwd: row.get(7)?,
        parent: row.get(8)?,
        decision: row.get(9)?,
        decided_by: row.get(10)?,
        exit_code: row.get(11)?,
        duration_ms: row.get::<_, Option<i64>>(12)?.map(|micros| micros as f64 / 1000.0),
        tree: row.get(19)?,
        changes: None,
        attribution: None,
        undone_by: None,
        not_undone: Vec::new(),
        status: row.get_ref(13)?.as_str()?.parse().map_err(FromSqlError::other)?,
        caller: row.get(15)?,
        conversation: row.get(16)?,
        error: row.get(17)?,
        workspace: row.get(18)?,
        draft: row.get_ref(21)?.as_str_or_null()?.and_then(DraftView::name_at),
        session: row.get(22)?,
        client: row.get(23)?,
    };
    Ok((record, row.get(14)?, row.get(20)?))
}

impl From<rusqlite::Error> for ToolError {
    fn from(cause: rusqlite::Error) -> Self {
        unreadable(cause).into()
    }
}

pub(super) fn unreadable(cause: rusqlite::Error) -> StartError {
    StartError::new(format!("cannot read the journal: {cause}"))
}
