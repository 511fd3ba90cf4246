//! Sending an operation to a runtime's worker, and hearing its answers.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::sync::OwnedSemaphorePermit;
use toolgate_protocol::call::{Call, Event, Failure, Obstacle, Operation};
use toolgate_protocol::launcher::PutPage;
use toolgate_protocol::pipe::{Receiver, Sender, Stream};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::tracking::{Inspect, Seen, Watch};

use super::{Runtime, Worker};
use crate::admission::Admission;
use crate::advice;
use crate::call::ToolError;
use crate::changes::Window;

/// For every operation but commands, which have their own.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// What an operation comes with.
#[derive(Clone, Default)]
pub(crate) struct Setting {
    pub(crate) cwd: Option<String>,
    /// Present if its changes are tracked.
    pub(crate) window: Option<Window>,
}

impl From<Option<String>> for Setting {
    fn from(cwd: Option<String>) -> Self {
        Self { cwd, window: None }
    }
}

/// What comes back from one operation. Dropping it cancels the operation.
pub(crate) struct Answers<A> {
    receiver: Receiver,
    worker: Arc<Worker>,
    turn: OwnedSemaphorePermit,
    window: Option<Window>,
    answer: PhantomData<fn() -> A>,
}

impl Runtime {
    /// Performs an operation that has no output but its answer.
    pub(crate) async fn ask<Op: Operation>(
        &self,
        setting: impl Into<Setting>,
        operation: Op,
    ) -> Result<Op::Answer, ToolError> {
        self.ask_within(TIME_LIMIT, setting, operation).await
    }

    pub(crate) async fn ask_within<Op: Operation>(
        &self,
        limit: Duration,
        setting: impl Into<Setting>,
        operation: Op,
    ) -> Result<Op::Answer, ToolError> {
        let (_sender, mut answers) = self.open(setting, operation).await?;
        let given_up = |_| ToolError::new(format!("the call was given up after {limit:?}"));
        self.answer(tokio::time::timeout(limit, answers.next()).await.map_err(given_up)??)
    }

    /// From an event that must be the operation's last.
    pub(crate) fn answer<A>(&self, event: Event<A>) -> Result<A, ToolError> {
        match event {
            Event::Done(outcome) => outcome.map_err(|failure| self.explain(failure)),
            _ => Err(ToolError::out_of_turn()),
        }
    }

    /// Begins an operation. One that is tracked waits until the workspace has been copied.
    pub(crate) async fn open<Op: Operation>(
        &self,
        setting: impl Into<Setting>,
        operation: Op,
    ) -> Result<(Sender, Answers<Op::Answer>), ToolError> {
        let Setting { cwd, window } = setting.into();
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| shutting_down())?;
        let worker = self.worker_for_call().await?;
        let tracked = match &window {
            Some(window) => window.open(&worker).await?,
            None => None,
        };
        let Stream { mut sender, receiver } = worker.pipe.open().map_err(|e| lost(&e, &turn))?;
        let call = Call { cwd, tracked, request: operation.into() };
        sender.send(&call).await.map_err(|cause| lost(&cause, &turn))?;
        Ok((sender, Answers { receiver, worker, turn, window, answer: PhantomData }))
    }

    /// Returns once the workspace has been copied, or false if it is not tracked.
    pub(crate) async fn track(&self, admission: &Arc<Admission>) -> Result<bool, ToolError> {
        match &self.tracker {
            Ok(tracker) => tracker.follow(&self.worker_for_call().await?, admission).await,
            Err(_) => Ok(false),
        }
    }

    /// Puts down to `window`'s call whatever changes while `work` is done outside the runtime.
    pub(crate) async fn watching<T>(
        &self,
        window: Option<Window>,
        work: impl Future<Output = T>,
    ) -> Result<T, ToolError> {
        if window.is_none() {
            return Ok(work.await);
        }
        let (sender, mut answers) = self.open(Setting { cwd: None, window }, Watch).await?;
        if let Event::Done(outcome) = answers.next().await? {
            return Err(
                outcome.map_or_else(|failure| self.explain(failure), |()| ToolError::out_of_turn())
            );
        }
        let done = work.await;
        drop(sender);
        // The work is done whether or not its changes can be stored.
        let _ = tokio::time::timeout(TIME_LIMIT, answers.next()).await;
        Ok(done)
    }

    /// Brings the stored picture of the workspace up to date, and says what is at these paths.
    pub(crate) async fn inspect(
        &self,
        admission: &Arc<Admission>,
        paths: Vec<Relative>,
    ) -> Result<Vec<Seen>, ToolError> {
        if !self.track(admission).await? {
            return Err(ToolError::new(format!(
                "changes are not tracked: it leaves out {}",
                self.coverage().left_out.concat()
            )));
        }
        let (count, seen) = (paths.len(), self.ask(None, Inspect { paths }).await?);
        if seen.len() == count { Ok(seen) } else { Err(ToolError::out_of_turn()) }
    }

    /// Adds to a worker's failure what only the plan can tell.
    pub(crate) fn explain(&self, Failure { message, obstacle }: Failure) -> ToolError {
        match obstacle.and_then(|obstacle| advice::on_obstacle(&obstacle, self.plan())) {
            Some(advice) => ToolError::new(format!("{message}. Note: {advice}")),
            None => ToolError::new(message),
        }
    }

    async fn worker_for_call(&self) -> Result<Arc<Worker>, ToolError> {
        let down =
            |error| ToolError::new(format!("the call did not run: {} is down: {error}", self.spec));
        let worker = self.living_worker().await.map_err(down)?;
        if let Some(desk) = &self.services.plugins
            && worker.pages.swap(desk.pages_version(), Ordering::Relaxed) != desk.pages_version()
        {
            for (path, text) in desk.changing_pages() {
                worker.perform(PutPage { path, text }).await;
            }
        }
        Ok(worker)
    }
}

impl<A: DeserializeOwned> Answers<A> {
    pub(crate) async fn next(&mut self) -> Result<Event<A>, ToolError> {
        loop {
            let event = self.receiver.receive().await;
            let event =
                event.and_then(|event| event.ok_or(std::io::ErrorKind::UnexpectedEof.into()));
            match event.map_err(|cause| lost(&cause, &self.turn))? {
                // The window stays open, for the next look to close.
                Event::Unrecorded => self.window = None,
                Event::Done(outcome) => {
                    self.window.iter().for_each(Window::close);
                    if let Err(Failure { obstacle: Some(Obstacle::Unmasked), .. }) = outcome {
                        // Only a new container can have the mask.
                        self.worker.pipe.close();
                    }
                    // A shutdown has killed its command, so the answer is not the command's own.
                    return if self.turn.semaphore().is_closed() {
                        Err(shutting_down())
                    } else {
                        Ok(Event::Done(outcome))
                    };
                }
                event => return Ok(event),
            }
        }
    }
}

fn shutting_down() -> ToolError {
    ToolError::new("the runtime is shutting down")
}

fn lost(cause: &std::io::Error, turn: &OwnedSemaphorePermit) -> ToolError {
    if turn.semaphore().is_closed() {
        return shutting_down();
    }
    let how = match cause.kind() {
        std::io::ErrorKind::InvalidData => format!("sent {cause}"),
        _ => "died or was cut off".to_owned(),
    };
    ToolError::new(format!(
        "the runtime's worker {how} during this call, which may or may not have taken effect. \
         The next call starts a new worker; background processes are gone"
    ))
}
