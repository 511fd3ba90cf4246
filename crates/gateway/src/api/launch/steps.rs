//! Divides what a launched client does into *steps*, and records each as a call.
//!
//! A step begins when the client asks the model for a turn, and ends when the client asks for the next. The tracker
//! gives each step the changes of that time. The changes between steps go to `background` calls, as after any command.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::admission::call::AdmittedCall;
use crate::admission::steps::{Event, Steps};
use crate::base::error::ToolError;
use crate::model::policy::Verdict;
use crate::model::record::{Ending, STEP};
use crate::model::step::Turn;
use crate::runtime::Runtime;

/// How long a step stays open after a reply that asks for no tool. The agent then waits for the user, whose own edits
/// should not count as the step's. But aider makes its edits after such a reply.
const LINGER: Duration = Duration::from_secs(2);

/// A request to the model that waits for its step.
type Waiting = oneshot::Sender<()>;

struct Recorder {
    events: mpsc::UnboundedReceiver<Event>,
    unanswered: usize,
    has_exited: bool,
}

/// Returns once the client has exited. `watching` is told when the client may start.
pub(super) async fn record(
    runtime: &Arc<Runtime>,
    launch: &AdmittedCall,
    steps: &Steps,
    events: mpsc::UnboundedReceiver<Event>,
    watching: oneshot::Sender<Result<(), ToolError>>,
) {
    let (mut recorder, mut watching) =
        (Recorder { events, unanswered: 0, has_exited: false }, Some(watching));
    // What the client changes as it starts belongs to the launch itself.
    let start = async {
        watching.take().map(|watching| watching.send(Ok(())));
        recorder.until_step_ends(launch).await
    };
    let mut next = match runtime.watching(launch, start).await {
        Ok(next) => next,
        Err(why) => return drop(watching.map(|watching| watching.send(Err(why)))),
    };
    while let Some(request) = recorder.or_next_request(next.take()).await {
        let mut step = launch.sibling(STEP, json!(Turn::default()));
        step.span = runtime.change_span();
        let effect = async |step: AdmittedCall| {
            let work = async {
                steps.set_open(Some(step.id()));
                let _ = request.send(());
                recorder.until_step_ends(&step).await
            };
            let ended = runtime.watching(&step, work).await;
            steps.set_open(None);
            Ending::paired_with(ended)
        };
        next = step.execute(Verdict::by_default(), effect).await.flatten().ok().flatten();
    }
}

impl Recorder {
    /// Returns the request that ends the step, if one does.
    async fn until_step_ends(&mut self, step: &AdmittedCall) -> Option<Waiting> {
        let mut turn = Turn::default();
        loop {
            let (is_busy, has_requests) = (self.unanswered > 0, !turn.requested.is_empty());
            let event = match is_busy || has_requests {
                true => self.next_event().await?,
                false => timeout(LINGER, self.next_event()).await.ok()??,
            };
            match event {
                // The model has not said what to do yet, so this is a request on the side, as for a title.
                Event::Request(request) if is_busy && !has_requests => drop(request.send(())),
                Event::Request(request) => return Some(request),
                Event::Reply(reply) => {
                    turn.add(reply);
                    step.set_params(&json!(turn)).await;
                }
                Event::Exit => return None,
            }
        }
    }

    async fn or_next_request(&mut self, mut request: Option<Waiting>) -> Option<Waiting> {
        while request.is_none() && !self.has_exited {
            if let Event::Request(next) = self.next_event().await? {
                request = Some(next);
            }
        }
        request
    }

    async fn next_event(&mut self) -> Option<Event> {
        let event = self.events.recv().await?;
        match event {
            Event::Request(_) => self.unanswered += 1,
            Event::Reply(_) => self.unanswered -= 1,
            Event::Exit => self.has_exited = true,
        }
        Some(event)
    }
}
