//! Writes to the journal. Each takes microseconds, so it is done in place, on the caller's thread.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use tokio::sync::Notify;

use super::clip::{self, MAX_NAME, MAX_TEXT};
use super::upkeep::DEFAULT_RETENTION;
use crate::admission::Ending;
use crate::call_id::CallId;
use crate::changes::Window;
use crate::database::BUSY_LIMIT;
use crate::error::StartError;
use crate::intent::Intent;
use crate::policy::Decision;
use crate::secrets::Redactor;
use crate::state::State;

const ENTER: &str =
    "INSERT INTO calls (id, time_us, workspace, writer, agent, caller, conversation,
    parent, tool, runtime, cwd, path, decision, decided_by, status, duration_us, error, params,
    tree, unsettled) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)";
const UPDATE: &str = "UPDATE calls SET decision = ?, decided_by = ?, status = ?, exit_code = ?,
    duration_us = ?, error = ?, output = ?, tree = ?, unsettled = iif(?, NULL, unsettled)
    WHERE seq = ? AND id = ?";

pub(crate) struct Journal {
    pub(super) path: PathBuf,
    pub(super) written: Notify,
    inode: u64,
    /// The id of this process's lease, by which a reader tells a running call from a dead one.
    writer: String,
    redactor: Redactor,
    workspaces: HashMap<String, i64>,
    connection: Mutex<Connection>,
}

/// What changes about a call once it has been entered.
#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) id: CallId,
    pub(crate) seq: i64,
    pub(crate) decision: Decision,
    pub(crate) decided_by: String,
    pub(crate) ending: Ending,
    pub(crate) duration: Option<Duration>,
    pub(crate) window: Option<Window>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("{0}")]
    Sqlite(#[from] rusqlite::Error),
    #[error("it has been moved or deleted; restart toolgate")]
    Gone,
}

impl WriteError {
    pub(crate) fn is_busy(&self) -> bool {
        matches!(self, Self::Sqlite(e) if e.sqlite_error_code() == Some(ErrorCode::DatabaseBusy))
    }
}

impl Journal {
    /// `retention`, if there is one, becomes that of the `workspaces`.
    pub(crate) fn open(
        state: &State,
        writer: String,
        redactor: Redactor,
        workspaces: Vec<String>,
        retention: Option<Duration>,
    ) -> Result<Self, StartError> {
        let path = super::path(state)?;
        let connection = super::open(state)?;
        let failed = |cause| {
            StartError::new(format!("cannot write the journal {}: {cause}", path.display()))
        };
        let register = |path: String| {
            register(&connection, &path, retention.map(micros)).map(|id| (path, id)).map_err(failed)
        };
        let workspaces = workspaces.into_iter().map(register).collect::<Result<_, _>>()?;
        // SQLite would sleep, and stall every other call. `patiently` waits instead.
        connection.busy_timeout(Duration::ZERO).map_err(failed)?;
        let inode = path.metadata().map_err(StartError::cannot("read", &path))?.ino();
        // While the runtime starts, and not when the first call waits.
        for statement in [ENTER, UPDATE] {
            connection.prepare_cached(statement).map_err(failed)?;
        }
        let (written, connection) = (Notify::new(), connection.into());
        Ok(Self { path, written, inode, writer, redactor, workspaces, connection })
    }

    pub(crate) fn workspaces(&self) -> impl Iterator<Item = &str> {
        self.workspaces.keys().map(String::as_str)
    }

    /// Adds a call, and gives `row` its place.
    pub(crate) async fn enter(&self, intent: &Intent, row: &mut Row) -> Result<(), WriteError> {
        // SQLite would go on writing to a file that nobody can open any more.
        if !self.path.metadata().is_ok_and(|found| found.ino() == self.inode) {
            return Err(WriteError::Gone);
        }
        let name = |text: &str| clip::text(text, MAX_NAME, &self.redactor);
        let arguments = clip::params(&intent.params, &self.redactor);
        let (tree, tracker) = row.window.as_ref().and_then(Window::ids).unzip();
        let insert = |connection: &Connection| {
            connection.prepare_cached(ENTER)?.insert(params![
                intent.id,
                intent.id.microsecond(),
                self.workspaces.get(&intent.workspace),
                self.writer,
                intent.agent.as_deref().map(name),
                intent.caller,
                intent.conversation.as_deref().map(name),
                intent.parent,
                name(&intent.tool),
                intent.runtime.as_deref().map(name),
                intent.cwd.as_deref().map(name),
                intent.path.as_deref().map(name),
                <&str>::from(row.decision),
                row.decided_by,
                <&str>::from(row.ending.status),
                row.duration.map(micros),
                row.ending.error.as_deref().map(|text| self.kept(text)),
                arguments,
                tree,
                tracker.filter(|_| row.ending.status.is_open()),
            ])
        };
        row.seq = patiently(|| self.write(insert)).await?;
        row.window.iter().for_each(|window| window.set_number(row.seq));
        Ok(())
    }

    pub(crate) async fn update(&self, row: &Row) -> Result<(), WriteError> {
        patiently(|| self.try_update(row)).await
    }

    pub(crate) fn try_update(&self, row: &Row) -> Result<(), WriteError> {
        let Ending { status, exit_code, error, output } = &row.ending;
        self.write(|connection| {
            connection.prepare_cached(UPDATE)?.execute(params![
                <&str>::from(row.decision),
                row.decided_by,
                <&str>::from(*status),
                exit_code,
                row.duration.map(micros),
                error.as_deref().map(|text| self.kept(text)),
                output.as_deref().map(|text| self.kept(text)),
                row.window.as_ref().and_then(Window::ids).map(|(tree, _)| tree),
                !status.is_open() && !row.window.as_ref().is_some_and(Window::is_open),
                row.seq,
                row.id,
            ])?;
            Ok(())
        })
    }

    /// Moves what is in the write-ahead log to the main file, and onto the disk.
    pub(crate) fn settle(&self) {
        let _ =
            self.write(|connection| connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)"));
    }

    fn kept(&self, text: &str) -> String {
        clip::text(text, MAX_TEXT, &self.redactor)
    }

    pub(super) fn write<T>(
        &self,
        change: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> Result<T, WriteError> {
        self.written.notify_one();
        Ok(change(&self.connection.lock().unwrap_or_else(PoisonError::into_inner))?)
    }
}

/// A toolgate with no retention of its own never shortens what a workspace has.
fn register(connection: &Connection, path: &str, retention: Option<i64>) -> rusqlite::Result<i64> {
    let find = "SELECT id, retention_us FROM workspaces WHERE path = ?";
    let known: Option<(i64, Option<i64>)> =
        connection.query_row(find, [path], |row| row.try_into()).optional()?;
    let is_long = |&stored: &i64| stored == 0 || stored > micros(DEFAULT_RETENTION);
    let retention = retention.or(known.and_then(|(_, stored)| stored).filter(is_long));
    if let Some((id, _)) = known.filter(|&(_, stored)| stored == retention) {
        return Ok(id);
    }
    let set = "INSERT INTO workspaces (path, retention_us) VALUES (?1, ?2)
        ON CONFLICT DO UPDATE SET retention_us = ?2 RETURNING id";
    connection.query_row(set, (path, retention), |row| row.get(0))
}

/// Tries again for as long as another process is writing.
async fn patiently<T>(attempt: impl Fn() -> Result<T, WriteError>) -> Result<T, WriteError> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error) if error.is_busy() && start.elapsed() < BUSY_LIMIT => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}
