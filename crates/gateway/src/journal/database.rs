//! The journal's file: where it is, its format, and how processes share it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use crate::error::StartError;
use crate::state::State;

/// Each leads from one format to the next. SQLite's `user_version` counts those applied.
const MIGRATIONS: [&str; 1] = [include_str!("format-1.sql")];

/// How long to wait for another process's write.
pub(super) const BUSY_LIMIT: Duration = Duration::from_secs(5);

pub(super) fn path(state: &State) -> Result<PathBuf, StartError> {
    Ok(state.folder("journal")?.join("journal.db"))
}

pub(super) fn open(path: &Path) -> Result<Connection, StartError> {
    let failed = |cause: String| {
        StartError::new(format!("cannot open the journal {}: {cause}", path.display()))
    };
    match connect(path) {
        Ok((connection, format)) if format == MIGRATIONS.len() => Ok(connection),
        Ok((_, format)) => {
            let known = MIGRATIONS.len();
            Err(failed(format!("it has format {format}; this toolgate knows {known}"))
                .hint("upgrade toolgate"))
        }
        Err(cause) => Err(failed(cause.to_string())
            .hint("no call runs without it. If it is damaged, move its folder away")),
    }
}

fn connect(path: &Path) -> Result<(Connection, usize), Box<dyn std::error::Error>> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_LIMIT)?;
    // That would cost each `toolgate run` two fsyncs.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if format(&connection)? < MIGRATIONS.len() {
        // SQLite does not wait for a rival when it changes the journal mode.
        let lock = File::open(path.parent().unwrap_or(path))?;
        lock.lock()?;
        migrate(&mut connection)?;
    }
    // A commit reaches the kernel before it returns, so it outlives `kill -9`, if not a power cut.
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")?;
    // The first process to open the journal reads the whole write-ahead log, so that is kept short.
    connection.execute_batch("PRAGMA wal_autocheckpoint = 100")?;
    let format = format(&connection)?;
    Ok((connection, format))
}

fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "journal_mode", "WAL")?;
    for (done, migration) in MIGRATIONS.iter().enumerate().skip(format(connection)?) {
        let step = connection.transaction()?;
        step.execute_batch(migration)?;
        step.pragma_update(None, "user_version", done as u32 + 1)?;
        step.commit()?;
    }
    Ok(())
}

fn format(connection: &Connection) -> rusqlite::Result<usize> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0).map(|n: u32| n as usize))
}
