//! Opens the SQLite files in the state folder, migrates them to the format of their [`Schema`], and sets
//! them up to be shared between processes.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::config::DbConfig;

use super::error::StartError;

/// How long to wait for another process's write.
pub(crate) const BUSY_LIMIT: Duration = Duration::from_secs(5);

pub struct Schema {
    pub name: &'static str,
    /// Each script migrates one format to the next. SQLite's `user_version` counts those applied.
    pub migrations: &'static [&'static str],
    pub if_damaged: &'static str,
}

pub fn open(schema: &Schema, path: &Path) -> Result<Connection, StartError> {
    let failed = |cause: String| {
        StartError::new(format!("cannot open the {} {}: {cause}", schema.name, path.display()))
    };
    let known = schema.migrations.len();
    match connect(path, schema.migrations) {
        Ok((connection, format)) if format == known => Ok(connection),
        Ok((_, format)) => {
            Err(failed(format!("it has format {format}; this toolgate knows {known}"))
                .hint("upgrade toolgate"))
        }
        Err(cause) => Err(failed(cause.to_string()).hint(schema.if_damaged)),
    }
}

fn connect(
    path: &Path,
    migrations: &[&str],
) -> Result<(Connection, usize), Box<dyn std::error::Error>> {
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_LIMIT)?;
    // A checkpoint on close would cost each `toolgate run` two fsyncs.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    if format(&connection)? < migrations.len() {
        // SQLite ignores the busy timeout when it changes the journal mode, so processes take turns
        // under a lock on the folder.
        let lock = File::open(path.parent().unwrap_or(path))?;
        lock.lock()?;
        migrate(&mut connection, migrations)?;
    }
    // A commit reaches the kernel before it returns, so it survives `kill -9`, though not a power cut.
    connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST")?;
    // The first process to open the file reads the whole write-ahead log, so that is kept short.
    connection.execute_batch("PRAGMA wal_autocheckpoint = 100")?;
    let format = format(&connection)?;
    Ok((connection, format))
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> rusqlite::Result<()> {
    // Lets a file shrink. It has effect only before the first table.
    connection.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    for (done, migration) in migrations.iter().enumerate().skip(format(connection)?) {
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
