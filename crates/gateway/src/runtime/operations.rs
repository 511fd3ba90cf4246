//! Sends an operation to a runtime's worker, and reads its answers.
//!
//! [`Runtime::perform`] and [`Runtime::begin`] take any operation, and need an [`OperationContext`], which holds
//! the proof that the call was admitted. [`Runtime::query`] needs no proof, and so takes only a [`Query`].

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use toolgate_protocol::call::{
    Call, Control, DryRun, Event, Exit, Failure, FindEnvFiles, Glob, Obstacle, Operation,
    ReadBytes, ReadLines, Request, Run,
};
use toolgate_protocol::git::{FindMissingObject, LocateRepository, ReadRefs};
use toolgate_protocol::launcher::PutPage;
use toolgate_protocol::pipe::{Receiver, Sender, Stream};
use toolgate_protocol::relative::Relative;
use toolgate_protocol::sandbox::FindIgnored;
use toolgate_protocol::skills::{PutSkills, ReadSkills};
use toolgate_protocol::tracking::{Inspect, Seen, Watch};

use super::Runtime;
use super::worker::Worker;
use crate::admission::Admission;
use crate::admission::call::AdmittedCall;
use crate::admission::limiter::{CallLimiter, CallSlot};
use crate::base::budget::{COPIES, Reservation};
use crate::base::error::{StartError, ToolError};
use crate::plan::advice;
use crate::plan::skills::{Delivery, SkillsPlan};
use crate::store::journal::ChangeSpan;

/// The time limit for every operation except commands, which have their own.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// The call that an operation is done for.
pub(crate) struct OperationContext {
    pub(crate) call: AdmittedCall,
    pub(crate) cwd: Option<String>,
    pub(crate) user: Option<String>,
    /// False keeps the changes during this operation from being attributed to the call.
    pub(crate) is_tracked: bool,
}

impl OperationContext {
    pub(crate) fn new(call: &AdmittedCall, cwd: Option<String>) -> Self {
        Self { call: call.clone(), cwd, user: None, is_tracked: true }
    }
}

/// An operation that changes nothing, so that the gateway may send it for its own purposes.
pub(crate) trait Query: Operation {}

impl Query for DryRun {}
impl Query for FindMissingObject {}
impl Query for FindEnvFiles {}
impl Query for FindIgnored {}
impl Query for Glob {}
impl Query for Inspect {}
impl Query for LocateRepository {}
impl Query for ReadBytes {}
impl Query for ReadLines {}
impl Query for ReadRefs {}
impl Query for ReadSkills {}

/// What comes back from one operation. Dropping it cancels the operation.
pub(crate) struct Answers<A> {
    stream: OpenStream,
    answer: PhantomData<fn() -> A>,
}

/// The part of [`Answers`] that is the same for every operation.
struct OpenStream {
    receiver: Receiver,
    worker: Arc<Worker>,
    limiter: CallLimiter,
    /// Present unless the operation's call has a slot already.
    _slot: Option<CallSlot>,
    /// Present if the operation can write.
    _writing: Option<Arc<()>>,
    span: Option<ChangeSpan>,
}

impl Runtime {
    /// Performs an operation that has no output but its answer.
    pub(crate) fn perform<Op: Operation>(
        self: &Arc<Self>,
        context: &OperationContext,
        operation: Op,
    ) -> impl Future<Output = Result<Op::Answer, ToolError>> {
        self.perform_within(TIME_LIMIT, context, operation)
    }

    pub(crate) fn perform_within<Op: Operation>(
        self: &Arc<Self>,
        limit: Duration,
        context: &OperationContext,
        operation: Op,
    ) -> impl Future<Output = Result<Op::Answer, ToolError>> {
        self.exchange(limit, Some(context), context.cwd.clone(), operation.into())
    }

    pub(crate) fn query<Op: Query>(
        self: &Arc<Self>,
        cwd: Option<String>,
        operation: Op,
    ) -> impl Future<Output = Result<Op::Answer, ToolError>> {
        self.exchange(TIME_LIMIT, None, cwd, operation.into())
    }

    /// Reads a whole file, and grows `memory` to cover it. If the budget has no room, the answer is dropped
    /// unread, so that the worker does not hold it either, and the file is read again after the wait.
    pub(crate) async fn read_bytes(
        self: &Arc<Self>,
        context: &OperationContext,
        path: &str,
        memory: &Reservation,
    ) -> Result<ByteBuf, ToolError> {
        let read = async {
            let mut reserved = 0;
            loop {
                let (sender, mut answers) =
                    self.begin(context, ReadBytes { path: path.into() }).await?;
                let size = answers.stream.receiver.next_size().await;
                let more = (COPIES * size.unwrap_or_default()).saturating_sub(reserved);
                if memory.try_grow(more).is_ok() {
                    return self.answer(answers.next().await?);
                }
                drop((sender, answers));
                memory.grow(more).await?;
                reserved += more;
            }
        };
        tokio::time::timeout(TIME_LIMIT, read).await.map_err(|_| given_up(TIME_LIMIT))?
    }

    /// Begins an operation that has input or output. If it is tracked, this waits until the workspace has
    /// been copied.
    pub(crate) async fn begin<Op: Operation>(
        self: &Arc<Self>,
        context: &OperationContext,
        operation: Op,
    ) -> Result<(Sender, Answers<Op::Answer>), ToolError> {
        let (sender, stream) =
            self.open(Some(context), context.cwd.clone(), operation.into()).await?;
        Ok((sender, Answers { stream, answer: PhantomData }))
    }

    async fn exchange<A: DeserializeOwned>(
        self: &Arc<Self>,
        limit: Duration,
        context: Option<&OperationContext>,
        cwd: Option<String>,
        request: Request,
    ) -> Result<A, ToolError> {
        let (_sender, stream) = self.open(context, cwd, request).await?;
        let mut answers = Answers { stream, answer: PhantomData };
        let event = tokio::time::timeout(limit, answers.next()).await;
        self.answer(event.map_err(|_| given_up(limit))??)
    }

    /// Takes the answer out of `event`, which must be the operation's last.
    pub(crate) fn answer<A>(&self, event: Event<A>) -> Result<A, ToolError> {
        match event {
            Event::Done(outcome) => outcome.map_err(|failure| self.explain(failure)),
            _ => Err(ToolError::unexpected_reply()),
        }
    }

    async fn open(
        self: &Arc<Self>,
        context: Option<&OperationContext>,
        cwd: Option<String>,
        request: Request,
    ) -> Result<(Sender, OpenStream), ToolError> {
        let limiter = match request {
            Request::Control(_) => self.limiter.for_control(),
            _ => self.limiter.clone(),
        };
        let has_slot = context.is_some_and(|context| context.call.has_slot_in(&limiter));
        let slot = if has_slot { None } else { Some(limiter.wait().await) };
        if limiter.is_closed() {
            return Err(limiter.reason());
        }
        let worker = self.worker_for_call().await?;

        let (mut span, mut tracked) = (None, None);
        if let Some(OperationContext { call, is_tracked: true, .. }) = context
            && let Some((own, tracker)) = call.span().zip(self.tracker())
        {
            let is_followed = tracker.follow(&worker, call.admission()).await?;
            own.open(is_followed);
            (span, tracked) = (Some(own.clone()), is_followed.then(|| call.number()));
        }

        let only_reads = context.is_none()
            || matches!(
                request,
                Request::ReadLines(_)
                    | Request::ReadBytes(_)
                    | Request::GetFile(_)
                    | Request::Glob(_)
                    | Request::Grep(_)
                    | Request::Describe(_)
            );
        let writing = (!only_reads).then(|| self.begin_writing()).transpose().map_err(|cause| {
            ToolError::new(format!(
                "the call did not run: toolgate's state cannot be written: {cause}"
            ))
        })?;
        let Stream { mut sender, receiver } =
            worker.pipe.open().map_err(|cause| lost(&cause, &limiter))?;
        sender
            .send(&Call {
                cwd,
                tracked,
                user: context.and_then(|context| context.user.clone()),
                request,
            })
            .await
            .map_err(|cause| lost(&cause, &limiter))?;
        Ok((sender, OpenStream { receiver, worker, limiter, _slot: slot, _writing: writing, span }))
    }

    /// Returns once the workspace has been copied, or false if it is not tracked.
    pub(crate) async fn track(
        self: &Arc<Self>,
        admission: &Arc<Admission>,
    ) -> Result<bool, ToolError> {
        match &self.tracker {
            Ok(tracker) => tracker.follow(&self.worker_for_call().await?, admission).await,
            Err(_) => Ok(false),
        }
    }

    /// Attributes to `call` whatever changes in the workspace while `work` is done outside the runtime.
    pub(crate) async fn watching<T>(
        self: &Arc<Self>,
        call: &AdmittedCall,
        work: impl Future<Output = T>,
    ) -> Result<T, ToolError> {
        if call.span().is_none() {
            return Ok(work.await);
        }
        let (sender, mut answers) = self.begin(&OperationContext::new(call, None), Watch).await?;
        if let Event::Done(outcome) = answers.next().await? {
            return Err(outcome
                .map_or_else(|failure| self.explain(failure), |()| ToolError::unexpected_reply()));
        }
        let done = work.await;
        drop(sender);
        // The work is done whether or not its changes can be stored.
        let _ = tokio::time::timeout(TIME_LIMIT, answers.next()).await;
        Ok(done)
    }

    /// Brings the stored snapshot of the workspace up to date, and returns what is at `paths`.
    pub(crate) async fn inspect(
        self: &Arc<Self>,
        admission: &Arc<Admission>,
        paths: Vec<Relative>,
    ) -> Result<Vec<Seen>, ToolError> {
        if !self.track(admission).await? {
            return Err(ToolError::new(format!(
                "changes are not tracked: it leaves out {}",
                self.coverage().left_out.concat()
            )));
        }
        let (count, seen) = (paths.len(), self.query(None, Inspect { paths }).await?);
        if seen.len() == count { Ok(seen) } else { Err(ToolError::unexpected_reply()) }
    }

    /// Begins a program for the gateway's own purposes. No call is needed, because the runtime can write
    /// none of the user's files, and reaches no network.
    pub(super) async fn begin_reading(
        self: &Arc<Self>,
        run: Run,
    ) -> Result<(Sender, Answers<Exit>), ToolError> {
        assert!(self.planned.written.is_empty(), "the runtime can write");
        let (sender, stream) = self.open(None, None, run.into()).await?;
        Ok((sender, Answers { stream, answer: PhantomData }))
    }

    /// Signals or resizes a program that [`Self::begin`] has started.
    pub(super) async fn control(self: &Arc<Self>, control: Control) -> Result<(), ToolError> {
        self.exchange(TIME_LIMIT, None, None, control.into()).await
    }

    /// Adds to a worker's failure what only the plan can tell.
    pub(crate) fn explain(&self, Failure { message, obstacle, kind }: Failure) -> ToolError {
        match obstacle.and_then(|obstacle| advice::on_obstacle(&obstacle, self.plan())) {
            Some(advice) => ToolError::of_kind(kind, format!("{message}. Note: {advice}")),
            None => ToolError::of_kind(kind, message),
        }
    }

    /// A worker that dies may take a separate sandbox's files with it, and only the next start can tell.
    pub(crate) async fn unless_lost<T>(
        self: &Arc<Self>,
        outcome: Result<T, ToolError>,
    ) -> Result<T, ToolError> {
        let Err(error) = outcome else { return outcome };
        if self.limiter.is_closed() {
            return Err(self.limiter.reason());
        }
        let has_died =
            async { self.worker.lock().await.as_ref().is_some_and(|it| !it.pipe.is_open()) };
        if self.sandbox.is_some()
            && has_died.await
            && let Err(cause @ StartError { is_lost: true, .. }) = self.running_worker().await
        {
            return Err(cause.into());
        }
        Err(error)
    }

    async fn worker_for_call(self: &Arc<Self>) -> Result<Arc<Worker>, ToolError> {
        let down = |error: StartError| match error.is_lost {
            true => error.into(),
            false if self.limiter.is_closed() => self.limiter.reason(),
            false => {
                ToolError::new(format!("the call did not run: {} is down: {error}", self.spec))
            }
        };
        if let Some(workspace) = self.workspace.as_ref().filter(|folder| !folder.is_in_place()) {
            return Err(ToolError::new(format!(
                "the call did not run: the workspace {} was moved, deleted or replaced while toolgate was \
                 running. The user can restart toolgate",
                workspace.path.display()
            )));
        }
        let worker = self.running_worker().await.map_err(down)?;
        let version = self.handler.pages_version();
        if worker.pages.swap(version, Ordering::Relaxed) != version {
            for (path, text) in self.handler.pages() {
                worker.maintain(PutPage { path, text }).await;
            }
        }
        if let Some(SkillsPlan { copies, delivery: Delivery::Sent(folder), .. }) =
            &self.planned.skills
            && let Some(skills) = copies.files.get().filter(|skills| !skills.is_empty())
        {
            let put = || PutSkills { folder: folder.clone(), skills: skills.clone() };
            worker.skills.get_or_init(|| worker.ask_within(TIME_LIMIT, put())).await;
        }
        Ok(worker)
    }

    /// Where tools find the agent's skills. `None` if the copies could not be put there.
    pub(crate) async fn skills_folder(self: &Arc<Self>) -> Option<PathBuf> {
        let SkillsPlan { shown_at, delivery, .. } = self.planned.skills.as_ref()?;
        match delivery {
            Delivery::Shared => shown_at.clone(),
            Delivery::Sent(_) => {
                let written = self.worker_for_call().await.ok()?.skills.get()?.clone()?;
                Some(shown_at.clone().unwrap_or(written))
            }
        }
    }
}

impl<A: DeserializeOwned> Answers<A> {
    pub(crate) async fn next(&mut self) -> Result<Event<A>, ToolError> {
        let stream = &mut self.stream;
        loop {
            let event = stream.receiver.receive().await;
            let event =
                event.and_then(|event| event.ok_or(std::io::ErrorKind::UnexpectedEof.into()));
            match event.map_err(|cause| lost(&cause, &stream.limiter))? {
                // The span is left open, so the changes that the next scan finds are attributed to this
                // call.
                Event::Unrecorded => stream.span = None,
                Event::Done(outcome) => {
                    return stream.end(outcome.as_ref().err()).map(|()| Event::Done(outcome));
                }
                event => return Ok(event),
            }
        }
    }
}

impl OpenStream {
    fn end(&self, failure: Option<&Failure>) -> Result<(), ToolError> {
        if let Some(span) = &self.span {
            span.close();
        }
        if let Some(Failure { obstacle: Some(Obstacle::Unmasked), .. }) = failure {
            // Only a new container can have the missing mask.
            self.worker.pipe.close();
        }
        // A shutdown has killed the command, so the answer is not the command's own.
        if self.limiter.is_closed() { Err(self.limiter.reason()) } else { Ok(()) }
    }
}

fn given_up(limit: Duration) -> ToolError {
    ToolError::new(format!("the call was given up after {limit:?}"))
}

fn lost(cause: &std::io::Error, limiter: &CallLimiter) -> ToolError {
    if limiter.is_closed() {
        return limiter.reason();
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
