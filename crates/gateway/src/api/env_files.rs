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
    pub async fn readable_env_files(&self) -> ReadableEnvFiles {
        ReadableEnvFiles(self.find_env_files(true).await)
    }

    /// Hides each `.env*` file that git does not track, before any command has run.
    pub async fn hide_env_files(&self) -> Result<(), ToolError> {
        let EnvFiles { paths, is_partial } = self.find_env_files(false).await;
        if paths.is_empty() && !is_partial {
            return Ok(());
        }
        let mut settings = Settings::clone(&self.granted.lock());
        match is_partial {
            true => settings.hide.push(".env*".into()),
            false => {
                settings.env_files =
                    paths.iter().map(|path| (path.as_path().into(), glob(path))).collect()
            }
        }
        let settings = Arc::new(settings);
        self.replace_runtime(settings.clone()).await?;
        *self.granted.lock() = settings;
        Ok(())
    }

    /// Finds none in a runtime that cannot hide files, because everything is readable there.
    async fn find_env_files(&self, only_ignored: bool) -> EnvFiles {
        if !takes_flag(self.runtime().spec(), "--hide")
            || self.runtime().host_access().workspace.is_none()
        {
            return EnvFiles::default();
        }
        let found = tokio::time::timeout(
            TIME_LIMIT,
            self.runtime().query(None, FindEnvFiles { only_ignored }),
        )
        .await;
        found.ok().and_then(Result::ok).unwrap_or(EnvFiles { paths: Vec::new(), is_partial: true })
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
    if glob.chars().all(is_plain) {
        format!("--hide ./{glob}")
    } else {
        format!("--hide './{glob}'")
    }
}

/// A `*` stands for the characters that a shell or a glob would misread.
fn glob(path: &Relative) -> String {
    let is_quotable = |c: char| is_plain(c) || " ()".contains(c);
    let mut glob = Vec::from_iter(
        String::from_utf8_lossy(&path.0).chars().map(|c| if is_quotable(c) { c } else { '*' }),
    );
    glob.dedup_by(|a, b| (*a, *b) == ('*', '*'));
    String::from_iter(glob)
}

fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "/._-@+".contains(c)
}
