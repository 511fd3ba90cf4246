//! Tells the user why the first write or command has to wait.

use std::io;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use toolgate_gateway::Gateway;
use toolgate_gateway::changes::Progress;

use crate::report;

/// A small workspace is copied before the first of these is up.
const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) fn show(gateway: &Gateway) {
    for agent in gateway.agents() {
        agent
            .progress()
            .map(|progress| tokio::spawn(follow(progress, agent.workspace().to_owned())));
    }
}

async fn follow(mut progress: watch::Receiver<Progress>, workspace: String) {
    let say = |line: String| report::say(io::stderr(), format_args!("toolgate: {line}"));
    let mut has_spoken = false;
    loop {
        sleep(INTERVAL).await;
        let Progress { is_starting, bytes_copied, .. } = *progress.borrow();
        let size = bytes_copied / 1_000_000;
        if !is_starting {
            has_spoken.then(|| say(format!("the copy of {workspace} is ready ({size} MB new)")));
            break;
        }
        say(format!(
            "copying {workspace} for undo: {size} MB so far. Reads work; writes and commands wait"
        ));
        has_spoken = true;
    }
    if let Ok(Progress { fallback: Some(why), .. }) =
        progress.wait_for(|progress| progress.fallback.is_some()).await.as_deref()
    {
        report::warnings(&[format!(
            "each write and command scans {workspace} for changes, since {why}"
        )]);
    }
}
