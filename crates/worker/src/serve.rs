//! Accepts calls from the pipe, and dispatches each to the module that performs it.
//!
//! [`Worker`] holds the state that calls share, and runs one task for each stream. The task starts
//! change tracking, enforces the mask rules, performs the request, and answers through a [`Reply`].

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::BufReader;
use tokio::net::unix::pipe;
use toolgate_protocol::call::{
    Call, Description, ErrorKind, Event, Exit, Failure, Obstacle, Request, Resource,
};
use toolgate_protocol::launcher::{PutPage, TOOLS_VARIABLE};
use toolgate_protocol::pipe::{Pipe, Sender, Side, Stream};
use toolgate_protocol::plan::Plan;

use crate::cancel::{self, Cancel};
use crate::hard_links::HardLinks;
use crate::mask_rules::{self, MaskEnforcer, MaskError};
use crate::network::{self, Network};
use crate::paths::{self, Folder};
use crate::process::Processes;
use crate::tools_folder::{self, ToolsFolder};
use crate::tracking::{ChangeSpan, Tracking, stop_restoring};
use crate::{files, repository, search, skills, transfer, users};

pub(crate) struct Worker {
    folder: Folder,
    is_folder_temporary: bool,
    default_user: Option<String>,
    processes: Processes,
    mask_rules: Mutex<MaskEnforcer>,
    hard_links: Arc<HardLinks>,
    tracking: Tracking,
    network: Option<network::Serving>,
    /// Each running call holds a clone.
    running: Arc<()>,
    /// Tracked writes and edits run one at a time, so that each change is attributed to the right
    /// call.
    edit_lock: tokio::sync::Mutex<()>,
}

/// Sends one call's output and answer. Ends the call's [`ChangeSpan`], if any, before the answer.
struct Reply {
    out: Sender,
    span: Option<ChangeSpan>,
}

/// The listeners through which commands reach the gateway.
pub(crate) struct GatewayListeners {
    pub(crate) network: Option<Network>,
    pub(crate) tools_folder: Option<ToolsFolder>,
}

impl Worker {
    pub(crate) fn new(
        plan: &Plan,
        folder: Folder,
        processes: Processes,
        mask_rules: MaskEnforcer,
        tracking: Tracking,
    ) -> Self {
        let hard_links = HardLinks::new(&plan.install_roots, processes.variable("HOME"));
        Self {
            folder,
            is_folder_temporary: plan.is_cwd_temporary,
            default_user: plan.default_user.clone(),
            processes,
            mask_rules: Mutex::new(mask_rules),
            hard_links: hard_links.into(),
            tracking,
            network: None,
            running: Arc::default(),
            edit_lock: Default::default(),
        }
    }

    /// Returns when the pipe closes.
    pub(crate) async fn serve(
        mut self,
        listeners: GatewayListeners,
        input: OwnedFd,
        output: OwnedFd,
    ) -> io::Result<()> {
        // Unchecked, since some runtimes hand us sockets in place of pipes.
        rustix::io::ioctl_fionbio(&input, true)?;
        rustix::io::ioctl_fionbio(&output, true)?;
        let input = BufReader::new(pipe::Receiver::from_owned_fd_unchecked(input)?);
        let output = pipe::Sender::from_owned_fd_unchecked(output)?;
        let (pipe, mut calls) = Pipe::start(Side::Worker, input, output);
        let pipe = Arc::new(pipe);
        let GatewayListeners { network, mut tools_folder } = listeners;
        self.network = network.map(|network| network.start(&pipe)).transpose()?;
        tools_folder.iter_mut().try_for_each(|tools_folder| tools_folder.start(&pipe))?;

        self.processes.start_watching()?;
        let worker = Arc::new(self);
        let own = worker.clone();
        tokio::spawn(async move {
            mask_rules::keep_restoring(&own.mask_rules, || Arc::strong_count(&own.running) == 1)
                .await
        });
        tokio::spawn(search::forget_listings_when_idle());
        while let Some(stream) = calls.accept().await {
            tokio::spawn(worker.clone().handle_stream(stream));
        }
        stop_restoring().await;
        Ok(())
    }

    async fn handle_stream(self: Arc<Self>, mut stream: Stream) -> io::Result<()> {
        let hangup = stream.sender.hangup();
        match stream.receiver.receive().await? {
            // A dial runs no command, so it needs no masks. It must not be dropped on a hangup,
            // because it may still have bytes to deliver.
            Some(Call { request: Request::Dial(op), .. }) => network::dial(op, stream).await,
            // These two run no command, so they need no masks and must not fail for the lack of one.
            Some(Call { request: Request::KillAll(_), .. }) => {
                toolgate_jail::process_tree::kill_descendants();
                self.tracking.flush().await;
                Reply { out: stream.sender, span: None }.finish(Ok(())).await
            }
            Some(Call { request: Request::HasProcesses(_), .. }) => {
                let reply = Reply { out: stream.sender, span: None };
                reply.finish(Ok(toolgate_jail::process_tree::has_descendants())).await
            }
            Some(Call { request: Request::Track(op), .. }) => {
                self.tracking.follow(op, stream).await
            }
            // A hangup drops the call, which stops whatever it had started.
            Some(call) => tokio::select! {
                biased;
                () = hangup => Ok(()),
                answered = self.answer(call, stream) => answered,
            },
            None => Ok(()),
        }
    }

    async fn answer(
        &self,
        Call { cwd, tracked, user, request }: Call,
        stream: Stream,
    ) -> io::Result<()> {
        let (mut reply, mut input) = (Reply { out: stream.sender, span: None }, stream.receiver);
        let is_edit = tracked.is_some() && matches!(request, Request::Write(_) | Request::Edit(_));
        let _edit_lock = if is_edit { Some(self.edit_lock.lock().await) } else { None };
        let _running = self.running.clone();
        let can_write = matches!(
            request,
            Request::Write(_)
                | Request::Edit(_)
                | Request::Unpack(_)
                | Request::PutFile(_)
                | Request::Shell(_)
                | Request::Run(_)
                | Request::ManageProcess(_)
                | Request::Watch(_)
        );
        let disk = &self.processes.disk;
        let prepare = async {
            if can_write {
                self.replace_hard_links().await?;
                disk.refresh().await;
            }
            if matches!(request, Request::Write(_) | Request::Edit(_)) && disk.room() == Some(0) {
                return Err(Failure::of_kind(
                    ErrorKind::DiskFull,
                    "the sandbox's disk limit is reached; delete some files",
                ));
            }
            if let Some(call) = tracked {
                // A placeholder that is put back must not count as this call's change.
                self.enforce_masks()?;
                reply.span = Some(self.tracking.begin(call).await?);
            }
            self.enforce_masks()?;
            let folder =
                self.folder.for_user(users::choose(user.as_deref(), self.default_user.as_deref())?);
            match &cwd {
                Some(cwd) => folder.as_user(|| folder.enter(cwd)),
                None => Ok(folder),
            }
        };
        let folder = match prepare.await {
            Ok(folder) => folder,
            Err(failure) => return reply.finish::<()>(Err(failure)).await,
        };
        match request {
            // The trip to another thread and back would cost more than the read.
            Request::ReadLines(op) if folder.user().is_none() && files::is_quick(&op, &folder) => {
                reply.finish(files::read_lines(op, &folder, &Cancel::default())).await
            }
            Request::ReadLines(op) => reply.on_thread(folder, op, files::read_lines).await,
            Request::ReadBytes(op) => reply.on_thread(folder, op, files::read_bytes).await,
            Request::Write(op) => reply.on_thread(folder, op, files::write).await,
            Request::Edit(op) => reply.on_thread(folder, op, files::edit).await,
            Request::DryRun(op) => reply.on_thread(folder, op, files::dry_run).await,
            Request::Pack(op) => {
                reply.transfer(folder, move |at, out| transfer::pack(&op, at, out)).await
            }
            Request::GetFile(op) => {
                reply.transfer(folder, move |at, out| transfer::get(&op, at, out)).await
            }
            Request::Unpack(op) => {
                let (room, _seeding) = (disk.room(), self.tracking.seeding(op.is_seed).await);
                reply
                    .transfer(folder, move |at, _| transfer::unpack(&op, at, input.into(), room))
                    .await
            }
            Request::PutFile(op) => {
                let room = disk.room();
                reply
                    .transfer(folder, move |at, _| transfer::put(&op, at, input.into(), room))
                    .await
            }
            Request::FindIgnored(op) => reply.finish(self.tracking.find_ignored(op).await).await,
            Request::Measure(_) => {
                reply
                    .finish(disk.usage().await.ok_or_else(|| Failure::new("the measuring crashed")))
                    .await
            }
            Request::Glob(op) => reply.on_thread(folder, op, search::glob).await,
            Request::Grep(op) => reply.on_thread(folder, op, search::grep).await,
            Request::FindEnvFiles(op) => reply.on_thread(folder, op, search::env_files).await,
            Request::Shell(op) => {
                let exit = self.processes.shell(op, &folder, &mut reply.out).await;
                reply.finish(self.check_disk(exit).await).await
            }
            Request::Run(op) => {
                let exit = self.processes.run(op, &folder, &mut reply.out, input).await;
                reply.finish(self.check_disk(exit).await).await
            }
            Request::Control(op) => reply.finish(self.processes.control(&op)).await,
            Request::ManageProcess(op) => {
                reply.finish(self.processes.manage(op, &folder).await).await
            }
            Request::ListProcesses(_) => reply.finish(Ok(self.processes.list())).await,
            Request::Dial(_)
            | Request::HasProcesses(_)
            | Request::KillAll(_)
            | Request::Track(_) => {
                unreachable!("it is no call")
            }
            Request::Listen(op) => {
                self.processes.offline_env.lock().clear();
                let closed = || Err(Failure::new("this runtime has no way out to the network"));
                reply
                    .finish(self.network.as_ref().map_or_else(closed, |network| network.listen(op)))
                    .await
            }
            Request::Describe(_) => reply.finish(Ok(describe(&folder))).await,
            Request::PutPage(PutPage { path, text }) => {
                let tools = self.processes.variable(TOOLS_VARIABLE).unwrap_or_default();
                reply
                    .finish(
                        tools_folder::put_page(tools.as_ref(), &path, &text)
                            .map_err(|cause| Failure::new(cause.to_string())),
                    )
                    .await
            }
            Request::ReadSkills(op) => reply.on_thread(folder, op, skills::read).await,
            Request::PutSkills(op) => reply.finish(skills::put(op, &self.processes)).await,
            Request::Watch(_) => {
                reply.out.send(&Event::<()>::Text(String::new())).await?;
                input.receive::<()>().await?;
                reply.finish(Ok(())).await
            }
            Request::Inspect(op) => reply.finish(self.tracking.inspect(op).await).await,
            Request::Restore(op) => reply.finish(self.tracking.restore(op, input).await).await,
            Request::Export(op) => {
                let exported = self.tracking.export(op, &mut reply.out).await;
                reply.finish(exported).await
            }
            Request::RemoveFolder(_) if self.is_folder_temporary => {
                reply.finish(self.tracking.remove_root().await).await
            }
            Request::RemoveFolder(_) => {
                reply.finish::<()>(Err(Failure::new("it is not temporary"))).await
            }
            Request::LocateRepository(op) => reply.on_thread(folder, op, repository::locate).await,
            Request::ReadRefs(op) => reply.on_thread(folder, op, repository::read_refs).await,
            Request::FindMissingObject(op) => {
                reply.on_thread(folder, op, repository::find_missing_object).await
            }
        }
    }

    async fn check_disk(&self, exit: Result<Exit, Failure>) -> Result<Exit, Failure> {
        self.processes.disk.refresh().await;
        let full = (self.processes.disk.room() == Some(0)).then_some(Resource::Disk);
        exit.map(|exit| Exit { exceeded: exit.exceeded.or(full), ..exit })
    }

    async fn replace_hard_links(&self) -> Result<(), Failure> {
        self.hard_links.replace().await.map_err(|cause| {
            Failure::new(format!("the call did not run: a file that is linked to the user's package cache cannot be copied: {cause}"))
        })
    }

    /// This must succeed before any call runs.
    fn enforce_masks(&self) -> Result<(), Failure> {
        self.mask_rules.lock().enforce().map_err(|error| {
            let obstacle = matches!(error, MaskError::Unmet(_)).then_some(Obstacle::Unmasked);
            Failure { message: format!("the call did not run: {error}"), obstacle, kind: None }
        })
    }
}

impl Reply {
    /// File work blocks, so it stays off the thread that moves frames.
    async fn on_thread<Op: Send + 'static, Answer: Serialize + Send + 'static>(
        self,
        folder: Folder,
        operation: Op,
        perform: fn(Op, &Folder, &Cancel) -> Result<Answer, Failure>,
    ) -> io::Result<()> {
        let (cancel, _on_drop) = cancel::pair();
        let outcome = tokio::task::spawn_blocking(move || {
            folder.as_user(|| perform(operation, &folder, &cancel))
        })
        .await;
        let crashed = |cause| Err(Failure::new(format!("the tool crashed: {cause}")));
        self.finish(outcome.unwrap_or_else(crashed)).await
    }

    /// A transfer needs no cancelling: its next read or write fails once the caller has gone.
    async fn transfer<A: Serialize + Send + 'static>(
        mut self,
        folder: Folder,
        perform: impl FnOnce(&Folder, &mut Sender) -> Result<A, Failure> + Send + 'static,
    ) -> io::Result<()> {
        let (outcome, reply) = tokio::task::spawn_blocking(move || {
            (folder.as_user(|| perform(&folder, &mut self.out)), self)
        })
        .await?;
        reply.finish(outcome).await
    }

    async fn finish<A: Serialize>(mut self, outcome: Result<A, Failure>) -> io::Result<()> {
        if let Some(span) = self.span
            && !span.close().await
        {
            self.out.send(&Event::<A>::Unrecorded).await?;
        }
        self.out.send(&Event::Done(outcome)).await
    }
}

fn describe(folder: &Folder) -> Description {
    let system = rustix::system::uname();
    let words = [system.sysname(), system.release(), system.machine()];
    let os = words.map(|word| word.to_string_lossy()).join(" ");
    Description { os, cwd: paths::spell(folder.path()) }
}
