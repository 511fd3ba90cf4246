//! Stores conversations in `conversations.db`.
//!
//! Several toolgate processes share the database. A [`Store`] sees only the conversations of its own
//! gateway's workspaces, redacts secrets before it writes, and has a lock file for each conversation.

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use toolgate_gateway::Gateway;
use toolgate_gateway::database::{self, Schema};

use crate::error::ChatError;
use crate::transcript::Entry;
use crate::view::View;

const SCHEMA: Schema = Schema {
    name: "conversations",
    migrations: &[include_str!("format-1.sql"), include_str!("format-2.sql")],
    if_damaged: "move the file away to start with none",
};
const MAX_LISTED: u32 = 500;
/// How long the options of a conversation are kept if it never gets a message.
const UNUSED_RETENTION_US: i64 = 30 * 24 * 3600 * 1_000_000;
const IN_OUR_WORKSPACES: &str = "workspace IN (SELECT value FROM json_each(?1))";

pub(crate) struct Store {
    gateway: Arc<Gateway>,
    /// Opened on first use, so that a server which only serves tools never opens the database.
    connection: Mutex<Option<Connection>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Summary {
    pub id: String,
    pub title: String,
    /// In RFC 3339.
    pub updated: String,
    pub running: bool,
}

type Failure = Box<dyn std::error::Error>;

impl Store {
    pub(crate) fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, connection: Mutex::default() }
    }

    pub(crate) fn list(&self) -> Result<Vec<Summary>, ChatError> {
        self.with(|connection| {
            let sql = format!(
                "SELECT id, title, updated_us FROM conversations WHERE {IN_OUR_WORKSPACES} AND title != ''
                ORDER BY updated_us DESC LIMIT ?2"
            );
            let mut select = connection.prepare_cached(&sql)?;
            let rows = select.query_map((self.workspaces(), MAX_LISTED), |row| {
                let (id, title, updated): (_, _, i64) = row.try_into()?;
                let updated =
                    format!("{:.3}", Timestamp::from_microsecond(updated).unwrap_or_default());
                Ok(Summary { id, title, updated, running: false })
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    pub(crate) fn entry_count(&self, id: &str) -> Result<usize, ChatError> {
        let sql = "SELECT count(*) FROM entries WHERE conversation = ?";
        self.with(|connection| {
            Ok(connection.query_row(sql, [id], |row| row.get::<_, u32>(0))? as usize)
        })
    }

    pub(crate) fn load(&self, id: &str) -> Result<Option<View>, ChatError> {
        self.with(|connection| {
            let sql = format!(
                "SELECT title, options, extras FROM conversations WHERE {IN_OUR_WORKSPACES} AND id = ?2"
            );
            let head = connection.query_row(&sql, (self.workspaces(), id), |row| row.try_into());
            let Some((title, options, extras)): Option<(String, String, String)> = head.optional()? else {
                return Ok(None);
            };
            let (options, extras) = (serde_json::from_str(&options)?, serde_json::from_str(&extras)?);
let mut view = View { title, options, extras, ..View::default() };
            let mut select = connection.prepare_cached(
                "SELECT entry FROM entries WHERE conversation = ? ORDER BY place",
            )?;
            for entry in select.query_map([id], |row| row.get::<_, String>(0))? {
                view.entries.push(Arc::new(serde_json::from_str(&entry?)?));
            }
            Ok(Some(view))
        })
    }

    /// Saves the title and the options. A conversation stays in the workspace that it began in.
    pub(crate) fn save_metadata(
        &self,
        id: &str,
        workspace: &str,
        view: &View,
    ) -> Result<(), ChatError> {
        let mut texts = json!([view.title, view.extras]);
        self.gateway.redact(&mut texts);
        let save = "INSERT INTO conversations VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET title = excluded.title, options = excluded.options, extras = excluded.extras";
        let row = (
            id,
            workspace,
            texts[0].as_str(),
            json!(view.options).to_string(),
            now(),
            texts[1].to_string(),
        );
        let prune = "DELETE FROM conversations WHERE title = '' AND updated_us < ?
            AND NOT EXISTS (SELECT 1 FROM entries WHERE conversation = id)";
        self.with(|connection| {
            connection.execute(prune, [now() - UNUSED_RETENTION_US])?;
            Ok(connection.execute(save, row).map(drop)?)
        })
    }

    /// With `is_last`, any later entries are deleted.
    pub(crate) fn save_entry(
        &self,
        id: &str,
        index: usize,
        entry: &Entry,
        is_last: bool,
    ) -> Result<(), ChatError> {
        let whole = json!(entry);
        let mut entry = whole.clone();
        self.gateway.redact(&mut entry);
        let blocks = entry.get_mut("blocks").and_then(Value::as_array_mut).into_iter().flatten();
        for (at, block) in blocks.enumerate().filter(|(_, block)| block["type"] == "reasoning") {
            // Redaction has changed the block, so its signature is no longer valid.
            if *block != whole["blocks"][at] {
                block["native"] = Value::Null;
            }
        }
        self.with(|connection| {
            let batch = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            batch.execute(
                "REPLACE INTO entries VALUES (?, ?, ?)",
                (id, index as i64, entry.to_string()),
            )?;
            if is_last {
                batch.execute(
                    "DELETE FROM entries WHERE conversation = ? AND place > ?",
                    (id, index as i64),
                )?;
            }
            batch.execute("UPDATE conversations SET updated_us = ? WHERE id = ?", (now(), id))?;
            Ok(batch.commit()?)
        })
    }

    pub(crate) fn delete(&self, id: &str) -> Result<(), ChatError> {
        let _lock = self.lock(id)?;
        self.with(|connection| {
            connection.execute_batch("PRAGMA secure_delete = ON")?;
            let batch = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            batch.execute("DELETE FROM entries WHERE conversation = ?", [id])?;
            batch.execute("DELETE FROM conversations WHERE id = ?", [id])?;
            batch.commit()?;
            connection
                .execute_batch("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")?;
            Ok(fs::remove_file(self.lock_file(id)?)?)
        })
    }

    /// While the returned file is open, no other toolgate process can add to this conversation.
    pub(crate) fn lock(&self, id: &str) -> Result<File, ChatError> {
        let file = self.lock_file(id).and_then(|path| Ok(File::create(path)?)).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::WouldBlock) => {
                Err(ChatError::Busy("another toolgate is at work in this conversation"))
            }
            Err(TryLockError::Error(cause)) => Err(failed(cause.into())),
        }
    }

    fn lock_file(&self, id: &str) -> Result<PathBuf, Failure> {
        Ok(self.gateway.state_folder("chat/locks")?.join(id))
    }

    fn workspaces(&self) -> String {
        json!(self.gateway.workspaces()).to_string()
    }

    fn with<T>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, ChatError> {
        let mut slot = self.connection.lock();
        if slot.is_none() {
            let folder = self.gateway.state_folder("chat");
            let opened =
                folder.and_then(|folder| database::open(&SCHEMA, &folder.join("conversations.db")));
            *slot = Some(opened.map_err(|cause| failed(cause.into()))?);
        }
        work(slot.as_mut().expect("it has been opened")).map_err(failed)
    }
}

fn now() -> i64 {
    Timestamp::now().as_microsecond()
}

fn failed(cause: Failure) -> ChatError {
    ChatError::Store(cause.to_string())
}
