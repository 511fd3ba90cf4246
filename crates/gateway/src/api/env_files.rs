//! Finds the `.env*` files that git ignores and that an agent can still read.
//!
//! Only a few names at the workspace's root are hidden by default. The worker looks for the others,
//! when the banner, `explain` or a launch asks, so no other start waits for the search.

use std::sync::Arc;
use std::time::Duration;

use toolgate_protocol::call::{EnvFiles, FindEnvFiles};
use toolgate_protocol::relative::Relative;

use super::agent::Agent;
use crate::base::error::ToolError;
use crate::model::protections::takes_flag;
use crate::model::settings::Settings;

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
        let unfinished = || EnvFiles { paths: Vec::new(), is_partial: true };
        ReadableEnvFiles(found.ok().and_then(Result::ok).unwrap_or_else(unfinished))
    }

    /// Hides all such files, before any command has run. Returns a warning if there may be more.
    pub async fn hide_env_files(&self) -> Result<Option<String>, ToolError> {
        let EnvFiles { paths, is_partial } = self.readable_env_files().await.0;
        if !paths.is_empty() {
            let mut settings = Settings::clone(&self.granted.lock());
            settings.hide.extend(paths.iter().map(glob));
            let settings = Arc::new(settings);
            self.replace_runtime(settings.clone()).await?;
            *self.granted.lock() = settings;
        }
        Ok(is_partial.then(|| "the search for .env files did not finish, so some may be readable. --hide '.env*' hides all".into()))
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

/// A flag that is safe to paste into a shell, though the agent may have chosen the name.
fn hide_flag(path: &Relative) -> String {
    let glob = glob(path);
    if glob.chars().all(is_plain) { format!("--hide {glob}") } else { format!("--hide '{glob}'") }
}

/// A `*` stands for the characters that a shell or a glob would misread.
fn glob(path: &Relative) -> String {
    let is_quotable = |c: char| is_plain(c) || " ()".contains(c);
    let mut glob = Vec::from_iter(
        String::from_utf8_lossy(&path.0).chars().map(|c| if is_quotable(c) { c } else { '*' }),
    );
    glob.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    format!("./{}", String::from_iter(glob))
}

fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "/._-@+".contains(c)
}
