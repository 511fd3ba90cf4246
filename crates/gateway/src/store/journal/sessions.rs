//! The queries of [`Log`] about sessions.
//!
//! A *session* is the calls of one MCP connection, or of one conversation, or else of one toolgate process.
//! Only the first kind is stored. The others follow from columns that every call has always had, so the calls
//! of earlier releases have sessions too.

use jiff::Timestamp;
use rusqlite::types::Value as Sql;
use rusqlite::{Row, params_from_iter};
use schemars::JsonSchema;
use serde::Serialize;
use toolgate_protocol::tracking::CallNumber;

use super::log::unreadable;
use super::{Filter, Log};
use crate::base::error::StartError;

/// The SQL for a call's session, and for the name of its client.
pub(super) const SESSION: &str =
    "coalesce(session, iif(caller = 'chat', conversation, NULL), writer)";
pub(super) const CLIENT: &str =
    "coalesce(client, substr(caller, 1, instr(caller || ',', ',') - 1))";

#[derive(Serialize, JsonSchema)]
pub struct Session {
    pub id: String,
    /// The name that an MCP client gave, or else the frontend's.
    pub client: String,
    /// When its first and its last call arrived, in RFC 3339.
    pub started_at: String,
    pub last_call_at: String,
    pub calls: u32,
    pub denied: u32,
    /// How many files its calls changed, apart from git's own.
    pub files_changed: u32,
    pub workspace: String,
    /// The tool and the main argument of its first call.
    pub first_call: String,
}

impl Log {
    /// The sessions that have a call which matches `filter`, with the one that was active last at the end.
    pub fn sessions(&self, filter: &Filter) -> Result<Vec<Session>, StartError> {
        let (conditions, values) = filter.conditions();
        let sql = format!(
            "WITH chosen AS MATERIALIZED (SELECT {SESSION} AS own, seq, time_us, tool, status = 'denied' AS is_denied
                FROM calls NOT INDEXED WHERE {conditions}),
            totals AS (SELECT own, coalesce(min(seq) FILTER (WHERE tool != 'draft'), min(seq)) AS first,
                max(seq) AS last, max(time_us) AS last_us,
                count(*) AS calls, sum(is_denied) AS denied FROM chosen GROUP BY own),
            changed AS (SELECT own, count(DISTINCT path) AS files
                FROM chosen JOIN blame ON call = seq JOIN changes USING (snapshot)
                WHERE instr('/' || path || '/', '/.git/') = 0 AND NOT ({IS_FOLDER}) GROUP BY own)
            SELECT own, {CLIENT}, time_us, last_us, totals.calls, denied, coalesce(files, 0),
                (SELECT path FROM workspaces WHERE id = workspace), tool, params
            FROM totals JOIN calls ON seq = first LEFT JOIN changed USING (own) ORDER BY last",
            IS_FOLDER = super::node::IS_FOLDER_CHANGE
        );
        let query = || {
            let mut select = self.connection.prepare(&sql)?;
            select.query_map(params_from_iter(values), parse)?.collect::<Result<Vec<_>, _>>()
        };
        query().map_err(unreadable)
    }

    /// The id of the session that `typed` names: the start of an id, or `last` for the session of the last
    /// call that matches `among`.
    pub fn session_named(&self, typed: &str, among: &Filter) -> Result<String, StartError> {
        if typed == "last" {
            let none = || {
                StartError::new("there is no such session; `toolgate log --sessions` lists them")
            };
            return self.last_session(among)?.ok_or_else(none);
        }
        let own = Filter { workspace: among.workspace.clone(), ..Filter::default() };
        let (conditions, mut values) = own.conditions();
        values.push(typed.to_owned().into());
        let rest = format!("WHERE {conditions} AND instr({SESSION}, ?) = 1 LIMIT 2");
        match &self.session_ids(&rest, values)?[..] {
            [id] => Ok(id.clone()),
            [] => Err(StartError::new(format!(
                "no session has the id {typed:.100}; `toolgate log --sessions` lists them"
            ))),
            _ => Err(StartError::new(format!("more than one session's id begins with {typed:?}"))),
        }
    }

    fn last_session(&self, among: &Filter) -> Result<Option<String>, StartError> {
        let (conditions, values) = among.conditions();
        let last = format!(
            "SELECT seq FROM calls NOT INDEXED WHERE {conditions} AND tool NOT IN ('undo', 'background', 'draft')
            ORDER BY seq DESC LIMIT 1"
        );
        Ok(self.session_ids(&format!("WHERE seq = ({last})"), values)?.pop())
    }

    /// The id of the toolgate that made the session's last call, and that call's agent.
    pub fn origin_of(&self, session: &str) -> Result<(String, Option<String>), StartError> {
        let sql = format!(
            "SELECT writer, agent FROM calls WHERE {SESSION} = ? AND tool != 'grant' ORDER BY seq DESC LIMIT 1"
        );
        self.connection.query_row(&sql, [session], |row| row.try_into()).map_err(unreadable)
    }

    pub(crate) fn session_of(&self, call: CallNumber) -> Result<Option<String>, StartError> {
        Ok(self.session_ids(&format!("WHERE seq = {call}"), Vec::new())?.pop())
    }

    fn session_ids(&self, rest: &str, values: Vec<Sql>) -> Result<Vec<String>, StartError> {
        let query = || {
            let sql = format!("SELECT DISTINCT {SESSION} FROM calls {rest}");
            let mut select = self.connection.prepare(&sql)?;
            select.query_map(params_from_iter(values), |row| row.get(0))?.collect::<Result<_, _>>()
        };
        query().map_err(unreadable)
    }
}

fn parse(row: &Row) -> rusqlite::Result<Session> {
    let time = |column| {
        row.get(column)
            .map(|us| format!("{:.6}", Timestamp::from_microsecond(us).unwrap_or_default()))
    };
    let params = serde_json::from_str(row.get_ref(9)?.as_str()?).unwrap_or_default();
    Ok(Session {
        id: row.get(0)?,
        client: row.get(1)?,
        started_at: time(2)?,
        last_call_at: time(3)?,
        calls: row.get(4)?,
        denied: row.get(5)?,
        files_changed: row.get(6)?,
        workspace: row.get(7)?,
        first_call: format!("{:.40}  {:.200}", row.get_ref(8)?.as_str()?, super::summary(&params)),
    })
}
