//! Divides what a launched client does into *steps*, and records each as a call.
//!
//! A step begins when the client asks the model for a turn, and ends when the client asks for the next. The tracker
//! gives each step the changes of that time. The changes between steps go to `background` calls, as after any command.
//!
//! Where the proxy cannot read the requests, a step ends when the files have changed and then gone quiet.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::admission::call::AdmittedCall;
use crate::admission::steps::{Event, Request, Steps};
use crate::base::error::ToolError;
use crate::model::policy::Verdict;
use crate::model::record::{Ending, STEP};
use crate::model::step::Turn;
use crate::runtime::Runtime;

/// How long a step stays open after a reply that asks for no tool. The agent then waits for the user, whose own edits
/// should not count as the step's. But aider makes its edits after such a reply.
const LINGER: Duration = Duration::from_secs(2);

/// How long the files must stay as they are for a step to end, if no request can be read.
const QUIET: Duration = Duration::from_secs(2);

struct Recorder<'a> {
    runtime: &'a Arc<Runtime>,
    steps: &'a Steps,
    events: mpsc::UnboundedReceiver<Event>,
    unanswered: usize,
    has_exited: bool,
    /// The request that has ended one step, and is to begin the next.
    next: Option<Request>,
}

/// Returns once the client has exited. `watching` is told when the client may start.
pub(super) async fn record(
    runtime: &Arc<Runtime>,
    launch: &AdmittedCall,
    steps: &Steps,
    events: mpsc::UnboundedReceiver<Event>,
    watching: oneshot::Sender<Result<(), ToolError>>,
    can_read_requests: bool,
) {
    let mut recorder =
        Recorder { runtime, steps, events, unanswered: 0, has_exited: false, next: None };
    let mut watching = Some(watching);
    let mut tell = |outcome| watching.take().map(|watching| watching.send(outcome));
    if !can_read_requests {
        while !recorder.has_exited {
            let work = async |recorder: &mut Recorder, step: &AdmittedCall| {
                tell(Ok(()));
                recorder.wait_for_quiet(step).await;
            };
            if let Err(why) = recorder.record_step(launch, json!({"unread": true}), work).await {
                tracing::error!(%why, "cannot record a step");
                if tell(Err(why)).is_some() {
                    break;
                }
                recorder.pass_time().await;
            }
        }
        return;
    }
    // What the client changes as it starts belongs to the launch itself.
    let start = async {
        tell(Ok(()));
        recorder.wait_for_end(launch).await;
    };
    if let Err(why) = runtime.watching(launch, start).await {
        tell(Err(why));
    }
    while let Some(request) = recorder.next_request().await {
        let work = async |recorder: &mut Recorder, step: &AdmittedCall| {
            request.pass_on();
            recorder.wait_for_end(step).await;
        };
        if let Err(why) = recorder.record_step(launch, json!(Turn::default()), work).await {
            tracing::error!(%why, "cannot record a step");
        }
    }
}

impl Recorder<'_> {
    async fn record_step(
        &mut self,
        launch: &AdmittedCall,
        params: Value,
        work: impl AsyncFnOnce(&mut Self, &AdmittedCall),
    ) -> Result<(), ToolError> {
        let (runtime, steps) = (self.runtime, self.steps);
        let mut step = launch.sibling(STEP, params);
        step.span = runtime.change_span();
        let effect = async |step: AdmittedCall| {
            let work = async {
                steps.set_open(Some(step.id()));
                work(self, &step).await;
                steps.set_open(None);
            };
            Ending::paired_with(runtime.watching(&step, work).await)
        };
        step.execute(Verdict::by_default(), effect).await?
    }

    async fn wait_for_end(&mut self, step: &AdmittedCall) {
        let (mut turn, mut asking_size) = (Turn::default(), None);
        loop {
            let (is_busy, has_tools) = (self.unanswered > 0, !turn.requested.is_empty());
            let event = match is_busy || has_tools {
                true => Ok(self.next_event().await),
                false => timeout(LINGER, self.next_event()).await,
            };
            let Ok(event) = event else { return };
            match event {
                Event::Request(request) => {
                    // A conversation grows. So the request that brings the tools' results is no smaller than the one
                    // that the model answered with those tools. Any other is on the side, as for a title.
                    let is_smaller =
                        request.size.zip(asking_size).is_some_and(|(size, before)| size < before);
                    if !(is_smaller || (is_busy && !has_tools)) {
                        self.next = Some(request);
                        return;
                    }
                    request.pass_on();
                }
                Event::Reply { turn: reply, request_size } => {
                    if !reply.requested.is_empty() {
                        asking_size = request_size;
                    }
                    turn.add(reply);
                    step.set_params(&json!(turn)).await;
                }
                Event::Exit => return,
            }
        }
    }

    async fn wait_for_quiet(&mut self, step: &AdmittedCall) {
        let runtime = self.runtime;
        let reports = || runtime.tracker().map(|it| it.progress().borrow().changing_scans);
        let (first, mut latest) = (reports(), reports());
        loop {
            self.pass_time().await;
            // This scans the workspace. Where nothing is tracked it fails, and the step goes on.
            let _ = runtime.inspect(step.admission(), Vec::new()).await;
            if self.has_exited
                || (std::mem::replace(&mut latest, reports()) == latest && latest != first)
            {
                return;
            }
        }
    }

    /// Waits for [`QUIET`], or until the client exits.
    async fn pass_time(&mut self) {
        let until_exit = async {
            while let Some(request) = self.next_request().await {
                request.pass_on();
            }
        };
        let _ = timeout(QUIET, until_exit).await;
    }

    async fn next_request(&mut self) -> Option<Request> {
        while self.next.is_none() && !self.has_exited {
            if let Event::Request(request) = self.next_event().await {
                self.next = Some(request);
            }
        }
        self.next.take()
    }

    async fn next_event(&mut self) -> Event {
        let event = self.events.recv().await.unwrap_or(Event::Exit);
        match event {
            Event::Request(_) => self.unanswered += 1,
            Event::Reply { .. } => self.unanswered -= 1,
            Event::Exit => self.has_exited = true,
        }
        event
    }
}
