//! Tells the user of the `.env*` files that git ignores and that an agent can still read.
//!
//! Only a few names at the workspace's root are hidden by default. The worker looks for the others,
//! when the banner or `explain` asks, so no other start waits for the search.

use std::time::Duration;

use toolgate_protocol::call::{EnvFiles, FindEnvFiles};
use toolgate_protocol::relative::Relative;

use super::agent::Agent;
use crate::model::protections::takes_flag;

/// The worker keeps to a shorter limit of its own. This one is for a worker that is stuck.
const TIME_LIMIT: Duration = Duration::from_secs(2);
const MAX_NAMED: usize = 8;

#[derive(Default)]
pub struct ReadableEnvFiles(EnvFiles);

impl Agent {
    /// Finds none in a runtime that cannot hide files, because everything is readable there.
    pub async fn readable_env_files(&self) -> ReadableEnvFiles {
        if !takes_flag(self.runtime().spec(), "--hide")
            || self.runtime().host_access().workspace.is_none()
        {
            return ReadableEnvFiles::default();
        }
        let found =
            tokio::time::timeout(TIME_LIMIT, self.runtime().query(None, FindEnvFiles)).await;
        ReadableEnvFiles(found.ok().and_then(Result::ok).unwrap_or_default())
    }
}

impl ReadableEnvFiles {
    /// The files, and the flags that hide them. `None` if there are no files.
    pub fn describe(&self) -> Option<String> {
        let EnvFiles { paths, is_partial } = &self.0;
        let names: Vec<_> = paths.iter().take(MAX_NAMED).map(Relative::to_string).collect();
        let more = match paths.len() - names.len() {
            0 if *is_partial => " and perhaps more".into(),
            0 => String::new(),
            count => format!(" and {}{count} more", if *is_partial { "at least " } else { "" }),
        };
        let flags = match paths.len() {
            0 => return None,
            1..=MAX_NAMED => paths.iter().map(hide_flag).collect::<Vec<_>>().join(" "),
            _ => "--hide '.env*'".into(),
        };
        Some(format!("{}{more}, which git ignores; hide with {flags}", names.join(", ")))
    }
}

/// A flag that is safe to paste into a shell, though the agent may have chosen the name. A `*` stands
/// for the characters that a shell or a glob would misread.
fn hide_flag(path: &Relative) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "/._-@+".contains(c);
    let is_quotable = |c: char| is_plain(c) || " ()".contains(c);
    let name = String::from_utf8_lossy(&path.0);
    let mut glob: Vec<_> = name.chars().map(|c| if is_quotable(c) { c } else { '*' }).collect();
    glob.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    let quote = if name.chars().all(is_plain) { "" } else { "'" };
    format!("--hide {quote}./{}{quote}", String::from_iter(glob))
}
