//! Starts a stdio server in a sandbox of its own, and carries its stdio.
//!
//! The start is an entry in the journal, and the server's connections are recorded under that entry.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;
use toolgate_protocol::launcher::MAX_CHUNK_SIZE;

use super::launch::LaunchContext;
use super::process::Exit;
use crate::admission::Admission;
use crate::admission::call::{AdmittedCall, PendingCall};
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::base::paths::in_home;
use crate::hostfs::untrusted;
use crate::model::call::{Caller, Principal};
use crate::model::mcp::{Program, Spec};
use crate::model::policy::Verdict;
use crate::model::record::{CallRecord, Ending, SERVER_START};
use crate::model::server_sandbox::ServerSandbox;
use crate::model::settings::{EnvSpec, MountSpec, Role};
use crate::runtime::program::{self, Launch, Output};
use crate::runtime::{OperationContext, Runtime};

const STDERR_KEPT: usize = 2 << 10;

/// Dropping it ends the sandbox.
pub(super) struct Sandboxed {
    runtime: Arc<Runtime>,
    call: CallId,
}

impl Sandboxed {
    /// Also returns the server's stdin and stdout, and the task that ends when the server does.
    pub(super) async fn start(
        (spec, program, grants): (&Spec, &Program, &ServerSandbox),
        context: &LaunchContext,
        admission: &Arc<Admission>,
    ) -> Result<(Self, DuplexStream, JoinHandle<Exit>), ToolError> {
        let argv = Vec::from_iter(
            [program.path.display().to_string()].into_iter().chain(program.args.clone()),
        );
        let (id, tool, settings) =
            (CallId::fresh(), format!("{}:start", spec.name), &context.settings);
        let caller = Caller::new("toolgate", Principal::User);
        let mut record =
            CallRecord::new(id, &caller, settings.logged_workspace(), &tool, json!({"argv": argv}));
        record.classify(SERVER_START, &tool);
        (record.agent, record.runtime) = (settings.name.clone(), Some(spec.id()));

        let (role, argv) =
            (role(spec, program, grants, context), Vec::from_iter(argv.iter().map(OsString::from)));
        let start = move |admitted: AdmittedCall| async move {
            let role = role?;
            let runtime =
                context.factory.start(settings.child(&context.access, role).into()).await?;
            let sandboxed = Self { runtime: runtime.clone(), call: id };
            // In the workspace, a package runner would prefer a package that the agent has put there.
            let cwd =
                program.cwd.as_ref().map_or("~".into(), |folder| folder.display().to_string());
            let launch = Launch { argv, ..Launch::default() };
            let running = program::Program::start(
                runtime,
                &OperationContext::new(&admitted, Some(cwd)),
                launch,
            )
            .await?;
            let (ours, theirs) = tokio::io::duplex(MAX_CHUNK_SIZE);
            Ok((sandboxed, ours, tokio::spawn(carry(running, theirs))))
        };
        let effect = |admitted| start(admitted).map(Ending::paired_with::<_, ToolError>);
        PendingCall::new(admission, record).execute(Verdict::by_default(), effect).await?
    }

    /// What the sandbox has blocked since the last time.
    pub(super) fn take_notes(&self) -> Vec<String> {
        self.runtime
            .commands()
            .find(Some(self.call))
            .map(|(command, _)| command.take_notes())
            .unwrap_or_default()
    }

    pub(super) async fn stop(&self) {
        self.runtime.shut_down().await;
    }
}

impl Drop for Sandboxed {
    fn drop(&mut self) {
        if let Ok(tasks) = tokio::runtime::Handle::try_current() {
            let runtime = self.runtime.clone();
            tasks.spawn(async move { runtime.shut_down().await });
        }
    }
}

/// Fails if the grants would not hold as they are written.
pub(super) fn check(
    program: &Program,
    grants: &ServerSandbox,
    context: &LaunchContext,
) -> Result<(), StartError> {
    let mut passed = program.args.iter().chain(program.env.values());
    let leaked = passed
        .find_map(|text| grants.network.secrets.iter().find(|secret| text.contains(&secret.value)));
    if let Some(secret) = leaked {
        let message =
            format!("its env or args would carry the secret {} into its sandbox", secret.name);
        return Err(StartError::new(message)
            .hint("leave it out there; the server gets a placeholder in that variable"));
    }
    // A plain mount has none of the masks that keep a workspace's keys hidden and its hooks read-only.
    let workspace = context.access.workspace.as_deref();
    let overlaps = |mount: &MountSpec| {
        let source = in_home(&mount.source).canonicalize().unwrap_or_else(|_| mount.source.clone());
        let has_masks = grants.workspace.is_some() && mount.destination.is_none();
        !has_masks
            && workspace.is_some_and(|workspace| {
                source.starts_with(workspace) || workspace.starts_with(&source)
            })
    };
    match mounts(grants)?.into_iter().find(overlaps) {
        Some(mount) => Err(StartError::new(format!(
            "its mount {} overlaps the workspace",
            mount.source.display()
        ))
        .hint("give its sandbox workspace: \"read\" or \"write\", and give this mount no DEST")),
        None => Ok(()),
    }
}

fn mounts(grants: &ServerSandbox) -> Result<Vec<MountSpec>, StartError> {
    let parse = |text: &String| {
        text.parse().map_err(|why| StartError::new(format!("its mount {text}: {why}")))
    };
    grants.mounts.iter().map(parse).collect()
}

fn role(
    spec: &Spec,
    program: &Program,
    grants: &ServerSandbox,
    context: &LaunchContext,
) -> Result<Role, StartError> {
    check(program, grants, context)?;
    let writable = &context.access.writable;
    let path = ("PATH".to_owned(), untrusted::safe_path(writable).to_string_lossy().into_owned());
    let variables = [path].into_iter().chain(program.env.clone());
    let found = match program.path.is_absolute() {
        true => Some(program.path.clone()),
        false => untrusted::find_program(&program.path.to_string_lossy(), writable),
    };
    let in_args =
        program.args.iter().map(Path::new).filter(|path| path.is_absolute() && path.is_file());
    Ok(Role::Server {
        id: spec.id(),
        grants: grants.clone().into(),
        mounts: mounts(grants)?,
        env: variables.map(|(name, value)| EnvSpec { name, value: Some(value) }).collect(),
        files: (found.into_iter().chain(program.cwd.clone()).chain(program.files.clone()))
            .chain(in_args.map(PathBuf::from))
            .collect(),
    })
}

async fn carry(
    program::Program { mut input, mut output, .. }: program::Program,
    stream: DuplexStream,
) -> Exit {
    let (mut requests, mut replies) = tokio::io::split(stream);
    let pass_requests = async {
        let mut chunk = vec![0; MAX_CHUNK_SIZE];
        while let Ok(size @ 1..) = requests.read(&mut chunk).await
            && input.write(&chunk[..size]).await
        {}
        drop(input);
        std::future::pending().await
    };
    let pass_replies = async {
        let mut stderr = Vec::new();
        let (code, notes) = loop {
            match output.next().await {
                // A server that is being stopped may still write, and should get to finish.
                Ok(Output::Stdout(bytes)) => drop(replies.write_all(&bytes).await),
                Ok(Output::Stderr(bytes)) => {
                    stderr.extend(bytes);
                    stderr.drain(..stderr.len().saturating_sub(STDERR_KEPT));
                }
                Ok(Output::Exit { code, notes }) => break (Some(code), notes),
                Err(lost) => break (None, vec![lost.to_string()]),
            }
        };
        Exit { code, notes, stderr: String::from_utf8_lossy(&stderr).trim().into() }
    };
    tokio::select! {
        exit = pass_replies => exit,
        never = pass_requests => never,
    }
}
