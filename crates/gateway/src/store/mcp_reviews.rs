//! Remembers how an MCP server described its tools when the user last saw them.
//!
//! A model obeys those descriptions, and a server can change them at any time. The first ones count as seen, since the
//! user has just chosen the server. After that, only `toolgate mcp review` updates the record.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::error::StartError;
use crate::base::state::{self, State};
use crate::model::mcp::{Spec, Transport};

const FORMAT: u32 = 1;

/// What a server says of each tool, by the tool's name.
pub(crate) type Wording = BTreeMap<String, Value>;

pub(crate) struct ReviewFile(PathBuf);

#[derive(Serialize, Deserialize)]
struct ReviewRecord {
    format: u32,
    seen: Wording,
}

impl ReviewFile {
    /// Two configs may give one name to different servers, so the file also goes by what runs. A package's version is
    /// left out of that, since an upgrade is the usual cause of a change.
    pub(crate) fn of(state: &State, spec: &Spec) -> Self {
        let origin = match &spec.transport {
            Transport::Http(endpoint) => endpoint.url.origin().ascii_serialization(),
            Transport::Stdio(program) => {
                let package = program.args.iter().find(|arg| !arg.starts_with('-'));
                let package = package.map_or("", |word| word.trim_start_matches('@'));
                let name = program.path.file_name().unwrap_or_default().display();
                format!("{name} {}", package.split(['@', '=']).next().unwrap_or_default())
            }
        };
        let hash = blake3::hash(format!("{} {origin}", spec.name).as_bytes()).to_hex();
        Self(state.root.join("mcp-reviews").join(format!("{hash:.32}.json")))
    }

    /// What the user last saw. If there is no record yet, `current` becomes the record.
    pub(crate) fn seen_or_first(&self, current: &Wording) -> Result<Wording, StartError> {
        match state::read_record::<ReviewRecord>(&self.0, FORMAT)? {
            Some(record) => Ok(record.seen),
            None => self.mark_seen(current).map(|()| current.clone()),
        }
    }

    pub(crate) fn mark_seen(&self, wording: &Wording) -> Result<(), StartError> {
        let folder = self.0.parent().unwrap_or(&self.0);
        state::create_private(folder).map_err(StartError::cannot("create", folder))?;
        let record = ReviewRecord { format: FORMAT, seen: wording.clone() };
        state::put(&self.0, &serde_json::to_vec(&record).expect("it is plain data"), 0o600)
    }
}
