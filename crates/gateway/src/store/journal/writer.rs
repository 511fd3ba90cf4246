//! Writes calls to the journal.
//!
//! [`Journal::prepare`] takes what is known about a call from its start. [`Journal::write`] then stores each state of the call's
//! [`Row`], and inserts the row the first time. A write takes microseconds, so it runs on the caller's thread.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, params};

use super::batch::{Batcher, Change};
use super::clip::{self, MAX_NAME, MAX_TEXT};
use super::maintenance::DEFAULT_RETENTION;
use super::span::ChangeSpan;
use crate::base::call_id::CallId;
use crate::base::error::StartError;
use crate::base::secrets::Redactor;
use crate::base::state::State;
use crate::model::policy::Decision;
use crate::model::record::{CallRecord, Ending};

const INSERT: &str =
    "INSERT INTO calls (id, time_us, workspace, writer, agent, caller, conversation,
    parent, tool, runtime, cwd, path, decision, decided_by, status, exit_code, duration_us, error, output, params,
    tree, unsettled, session, client) VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?,?)";
const UPDATE: &str = "UPDATE calls SET decision = ?, decided_by = ?, status = ?, exit_code = ?,
    duration_us = ?, error = ?, output = ?, tree = ?, unsettled = iif(?, NULL, unsettled)
    WHERE seq = ? AND id = ?";

pub(crate) struct Journal {
    pub(super) path: PathBuf,
    pub(super) batcher: Batcher,
    inode: u64,
    /// The id of this process's lease, by which a reader tells a running call from a dead one.
    writer: String,
    redactor: Redactor,
    workspaces: HashMap<String, i64>,
}

/// What changes about a call once it has been entered.
#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) id: CallId,
    pub(crate) place: Arc<Mutex<RowPosition>>,
    pub(crate) decision: Decision,
    pub(crate) decided_by: String,
    pub(crate) ending: Ending,
    pub(crate) duration: Option<Duration>,
    pub(crate) span: Option<ChangeSpan>,
}

/// The position of a call's row, or the insert that has yet to create it. The call's first successful
/// write runs that insert, so the row is not lost if the caller is cancelled while the database is busy.
#[derive(Default)]
pub(crate) struct RowPosition {
    seq: i64,
    insert: Option<Insert>,
}

type Insert = Box<dyn Fn(&Connection, &Stored) -> rusqlite::Result<i64> + Send>;

/// One state of a [`Row`], as it waits in the write queue. Its texts are redacted and clipped.
struct Stored {
    id: CallId,
    decision: Decision,
    decided_by: String,
    ending: Ending,
    duration_us: Option<i64>,
    tree: Option<i64>,
    /// The tracker, until the call has ended and its changes are stored.
    unsettled: Option<i64>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum WriteError {
    #[error("{0}")]
    Sqlite(#[from] Arc<rusqlite::Error>),
    #[error("it has been moved or deleted; restart toolgate")]
    Gone,
}

impl Journal {
    /// Opens the journal and registers `workspaces`. If `retention` is given, it is stored for each of
    /// them.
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
        // SQLite would sleep, and stall every other call. The batcher waits instead.
        connection.busy_timeout(Duration::ZERO).map_err(failed)?;
        let inode = path.metadata().map_err(StartError::cannot("read", &path))?.ino();
        // The statements are prepared during start-up, so that the first call does not wait for that.
        for statement in [INSERT, UPDATE] {
            connection.prepare_cached(statement).map_err(failed)?;
        }
        Ok(Self { path, batcher: Batcher::new(connection), inode, writer, redactor, workspaces })
    }

    pub(crate) fn workspaces(&self) -> impl Iterator<Item = &str> {
        self.workspaces.keys().map(String::as_str)
    }

    /// Readies `row` for its first write. It writes nothing.
    pub(crate) fn prepare(&self, record: &CallRecord, row: &Row) -> Result<(), WriteError> {
        // SQLite would go on writing to a file that nobody can open any more.
        if !self.path.metadata().is_ok_and(|found| found.ino() == self.inode) {
            return Err(WriteError::Gone);
        }
        let name = |text: Option<&str>| text.map(|text| clip::text(text, MAX_NAME, &self.redactor));
        let CallRecord { agent, conversation, runtime, cwd, path, .. } = record;
        let [agent, conversation, runtime, cwd, path] =
            [agent, conversation, runtime, cwd, path].map(|text| name(text.as_deref()));
        let session = record.client.as_ref().map(|client| format!("{:016x}", client.session));
        let client = name(record.client.as_ref().and_then(|client| client.name.as_deref()));
        let (id, parent, caller) = (record.id, record.parent, record.caller.clone());
        let (tool, arguments) =
            (name(Some(&record.tool)), clip::params(&record.params, &self.redactor));
        let (workspace, writer) =
            (self.workspaces.get(&record.workspace).copied(), self.writer.clone());
        let insert = move |connection: &Connection, stored: &Stored| {
            connection.prepare_cached(INSERT)?.insert(params![
                id,
                id.microsecond(),
                workspace,
                writer,
                agent,
                caller,
                conversation,
                parent,
                tool,
                runtime,
                cwd,
                path,
                <&str>::from(stored.decision),
                stored.decided_by,
                <&str>::from(stored.ending.status),
                stored.ending.exit_code,
                stored.duration_us,
                stored.ending.error,
                stored.ending.output,
                arguments,
                stored.tree,
                stored.unsettled,
                session,
                client,
            ])
        };
        row.place.lock().insert = Some(Box::new(insert));
        Ok(())
    }

    pub(crate) async fn write(&self, row: &Row) -> Result<(), WriteError> {
        self.batcher.commit(self.change(row)).await?;
        row.place.lock().insert = None;
        Ok(())
    }

    pub(crate) async fn set_params(
        &self,
        seq: i64,
        params: &serde_json::Value,
    ) -> Result<(), WriteError> {
        let text = clip::params(params, &self.redactor);
        let change = move |connection: &Connection| {
            connection
                .prepare_cached("UPDATE calls SET params = ? WHERE seq = ?")?
                .execute(params![text, seq])
                .map(drop)
        };
        Ok(self.batcher.commit(Arc::new(change)).await?)
    }

    /// As [`Self::write`], but fails at once if another process is writing.
    pub(crate) fn try_write(&self, row: &Row) -> Result<(), WriteError> {
        Ok(self.batcher.commit_now(self.change(row))?)
    }

    fn change(&self, row: &Row) -> Change {
        let (stored, place) = (self.stored(row), row.place.clone());
        Arc::new(move |connection| {
            let mut place = place.lock();
            let changed = match place.seq {
                0 => 0,
                seq => connection.prepare_cached(UPDATE)?.execute(params![
                    <&str>::from(stored.decision),
                    stored.decided_by,
                    <&str>::from(stored.ending.status),
                    stored.ending.exit_code,
                    stored.duration_us,
                    stored.ending.error,
                    stored.ending.output,
                    stored.tree,
                    stored.unsettled.is_none(),
                    seq,
                    stored.id,
                ])?,
            };
            // An earlier insert may have been rolled back with the rest of its batch.
            if let Some(insert) = place.insert.as_ref().filter(|_| changed == 0) {
                place.seq = insert(connection, &stored)?;
            }
            Ok(())
        })
    }

    /// Moves what is in the write-ahead log to the main file, and onto the disk.
    pub(crate) fn checkpoint(&self) {
        let _ = self.batcher.connection.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
    }

    fn stored(&self, row: &Row) -> Stored {
        let clip = |text: &Option<String>| {
            text.as_deref().map(|text| clip::text(text, MAX_TEXT, &self.redactor))
        };
        let ending = Ending {
            error: clip(&row.ending.error),
            output: clip(&row.ending.output),
            ..row.ending
        };
        let (tree, tracker) = row.span.as_ref().and_then(ChangeSpan::ids).unzip();
        let is_open =
            row.ending.status.is_open() || row.span.as_ref().is_some_and(ChangeSpan::is_open);
        Stored {
            id: row.id,
            decision: row.decision,
            decided_by: row.decided_by.clone(),
            ending,
            duration_us: row.duration.map(micros),
            tree,
            unsettled: tracker.filter(|_| is_open),
        }
    }
}

impl Row {
    pub(crate) fn is_written(&self) -> bool {
        self.place.lock().insert.is_none()
    }

    /// Zero until the row has been written.
    pub(crate) fn number(&self) -> i64 {
        self.place.lock().seq
    }
}

/// Returns the workspace's id, and stores its retention. With no `retention`, a stored one is kept if it
/// is longer than the default, so an unconfigured toolgate never shortens it.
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

pub(super) fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}
