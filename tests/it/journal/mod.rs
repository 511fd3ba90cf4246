//! The journal, and the commands that read it.

mod faults;
mod reading;
mod recording;

use rusqlite::Connection;

use crate::harness::Site;

const FILE: &str = "~/.local/state/toolgate/journal/journal.db";

pub(crate) fn database(site: &Site) -> Connection {
    Connection::open(site.path(FILE)).unwrap()
}
