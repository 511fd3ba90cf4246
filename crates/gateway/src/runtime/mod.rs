//! Where effects land. A runtime starts a worker, keeps it across calls, and starts another if it
//! dies. Calls in flight then fail; none is ever sent twice.

mod binary;
mod spec;
mod worker;

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::process::Command;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use toolgate_protocol::call::{Call, Event, Failure, KillAll, Operation};
use toolgate_protocol::handshake::Ready;
use toolgate_protocol::pipe::{Receiver, Sender, Stream};
use toolgate_protocol::plan::Plan;

use crate::advice;
use crate::call::ToolError;
use crate::error::StartError;
use crate::plan::{self, Planned};
use crate::reach::Reach;
use crate::settings::Settings;
use crate::state::State;
pub use spec::RuntimeSpec;
use worker::{Starting, Worker};

/// Further calls wait their turn.
const MAX_CALLS_AT_ONCE: usize = 256;
/// For every operation but commands, which have their own.
const TIME_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Runtime {
    spec: RuntimeSpec,
    state: State,
    planned: Planned,
    ready: Ready,
    worker: Mutex<Arc<Worker>>,
    /// Closed at shutdown.
    turns: Arc<Semaphore>,
}

/// What comes back from one operation. Dropping it cancels the operation.
pub(crate) struct Answers<A> {
    receiver: Receiver,
    turn: OwnedSemaphorePermit,
    answer: PhantomData<fn() -> A>,
}

impl Runtime {
    pub(crate) async fn start(settings: &Settings) -> Result<Self, StartError> {
        let spec = settings.runtime.clone().unwrap_or(RuntimeSpec::Sandbox);
        let state = State::open()?;
        // The worker loads while its plan is made.
        let starting = spawn(&spec, &state)?;
        let planned = plan::make(&spec, settings, &state)?;
        let worker = starting.carry_out(&planned.plan).await?;
        Ok(Self {
            spec,
            state,
            planned,
            ready: worker.ready.clone(),
            worker: Mutex::new(Arc::new(worker)),
            turns: Arc::new(Semaphore::new(MAX_CALLS_AT_ONCE)),
        })
    }

    pub(crate) fn plan(&self) -> &Plan {
        &self.planned.plan
    }

    pub(crate) fn reach(&self) -> Reach {
        Reach {
            landlock_abi: self.ready.landlock_abi,
            warnings: self.planned.warnings.clone(),
            ..Reach::of(&self.spec, self.plan(), &self.ready.cwd)
        }
    }

    /// Performs an operation that has no output but its answer.
    pub(crate) async fn ask<Op: Operation>(
        &self,
        cwd: Option<String>,
        operation: Op,
    ) -> Result<Op::Answer, ToolError> {
        let (_sender, mut answers) = self.open(cwd, operation).await?;
        match tokio::time::timeout(TIME_LIMIT, answers.next()).await {
            Ok(Ok(Event::Done(outcome))) => outcome.map_err(|failure| self.explain(failure)),
            Ok(Ok(_)) => Err(ToolError::new("the worker answered out of turn")),
            Ok(Err(lost)) => Err(lost),
            Err(_) => Err(ToolError::new(format!("the call was given up after {TIME_LIMIT:?}"))),
        }
    }

    /// Begins an operation.
    pub(crate) async fn open<Op: Operation>(
        &self,
        cwd: Option<String>,
        operation: Op,
    ) -> Result<(Sender, Answers<Op::Answer>), ToolError> {
        let turn = self.turns.clone().acquire_owned().await.map_err(|_| shutting_down())?;
        let worker = self.living_worker().await?;
        let Stream { mut sender, receiver } = worker.pipe.open().map_err(|e| lost(&e, &turn))?;
        let call = Call { cwd, request: operation.into() };
        sender.send(&call).await.map_err(|cause| lost(&cause, &turn))?;
        Ok((sender, Answers { receiver, turn, answer: PhantomData }))
    }

    /// Adds to a worker's failure what only the plan can tell.
    pub(crate) fn explain(&self, Failure { message, obstacle }: Failure) -> ToolError {
        match obstacle.and_then(|obstacle| advice::on_obstacle(&obstacle, self.plan())) {
            Some(advice) => ToolError::new(format!("{message}. Note: {advice}")),
            None => ToolError::new(message),
        }
    }

    pub(crate) async fn shut_down(&self) {
        self.turns.close();
        self.worker.lock().await.stop().await;
    }

    /// Like `shut_down`, but returns once the commands are dead. The kernel takes longer to dismantle
    /// an empty sandbox than it took to build it.
    pub(crate) async fn abandon(&self) {
        let is_alive = self.worker.lock().await.pipe.is_open();
        if !is_alive || self.ask(None, KillAll).await.is_err() {
            self.shut_down().await;
        }
        self.turns.close();
    }

    async fn living_worker(&self) -> Result<Arc<Worker>, ToolError> {
        let mut worker = self.worker.lock().await;
        if self.turns.is_closed() {
            return Err(shutting_down());
        }
        if !worker.pipe.is_open() {
            worker.stop().await;
            let fresh =
                async { spawn(&self.spec, &self.state)?.carry_out(self.plan()).await }.await;
            *worker = Arc::new(fresh.map_err(|error| {
                ToolError::new(format!("the call did not run: the runtime is down: {error}"))
            })?);
        }
        Ok(worker.clone())
    }
}

impl<A: DeserializeOwned> Answers<A> {
    pub(crate) async fn next(&mut self) -> Result<Event<A>, ToolError> {
        let event = self.receiver.receive().await;
        let event = event.and_then(|event| event.ok_or(std::io::ErrorKind::UnexpectedEof.into()));
        event.map_err(|cause| lost(&cause, &self.turn))
    }
}

fn spawn(spec: &RuntimeSpec, state: &State) -> Result<Starting, StartError> {
    let mut command = Command::new(binary::install(state)?);
    command.env_clear();
    if *spec == RuntimeSpec::Host {
        // toolgate's own variables hold its keys.
        let is_ours = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"TOOLGATE_");
        command.envs(std::env::vars_os().filter(|(name, _)| !is_ours(name)));
    }
    Starting::spawn(command)
}

fn shutting_down() -> ToolError {
    ToolError::new("toolgate is shutting down")
}

fn lost(cause: &std::io::Error, turn: &OwnedSemaphorePermit) -> ToolError {
    if turn.semaphore().is_closed() {
        return shutting_down();
    }
    let how = match cause.kind() {
        std::io::ErrorKind::InvalidData => format!("sent {cause}"),
        _ => "died".to_owned(),
    };
    ToolError::new(format!(
        "the runtime's worker {how} during this call, which may or may not have taken effect. \
         The next call starts a new worker; background processes are gone"
    ))
}
