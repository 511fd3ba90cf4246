//! Reports the slow work that follows a start: copying the workspace for undo, and loading the model.

use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;
use toolgate_chat::{Load, Models};
use toolgate_gateway::Gateway;
use toolgate_gateway::Progress;

use super::report;

/// The time between reports. A small workspace is copied before the first one, so nothing is printed.
const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn show(gateway: &Gateway) {
    for agent in gateway.agents() {
        agent
            .progress()
            .map(|progress| tokio::spawn(follow(progress, agent.workspace().to_owned())));
    }
}

/// Returns once the model of `-m`, if there is one, has loaded or failed to.
pub(crate) async fn await_model(models: &Models) -> Result<(), String> {
    let Some(mut load) = models.load() else { return Ok(()) };
    loop {
        let _ =
            timeout(INTERVAL, load.wait_for(|load| !matches!(load, Load::Loading { .. }))).await;
        match load.borrow().clone() {
            Load::Loading { percent } => {
                report::say(io::stderr(), format_args!("toolgate: loading the model: {percent}%"))
            }
            Load::Ready { .. } => break report::say(io::stderr(), "toolgate: the model is ready"),
            Load::Failed(why) => return Err(why),
        }
    }
    Ok(())
}

async fn follow(mut progress: watch::Receiver<Progress>, workspace: String) {
    let say = |line: String| report::say(io::stderr(), format_args!("toolgate: {line}"));
    let mut has_reported = false;
    while timeout(INTERVAL, progress.wait_for(|progress| progress.has_started)).await.is_err() {
        let Progress { is_starting, bytes_copied, .. } = *progress.borrow();
        if is_starting {
            let size = bytes_copied / 1_000_000;
            say(format!(
                "copying {workspace} for undo: {size} MB so far. Reads work; writes and commands wait"
            ));
            has_reported = true;
        }
    }
    let Progress { bytes_copied, shortfall, .. } = progress.borrow().clone();
    if has_reported {
        say(format!("the copy of {workspace} is ready ({} MB new)", bytes_copied / 1_000_000));
    }
    report::warnings(shortfall.as_slice());
    if let Ok(Progress { fallback: Some(why), .. }) =
        progress.wait_for(|progress| progress.fallback.is_some()).await.as_deref()
    {
        report::warnings(&[format!(
            "each write and command scans {workspace} for changes, since {why}"
        )]);
    }
}
