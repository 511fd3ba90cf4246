//! Runs a plugin's handler, which is a program on the host.
//!
//! A handler can run commands back in the runtime through `$TOOLGATE_EXEC`. That is a link to the
//! worker's program, which connects to the socket in [`Callbacks`].

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use toolgate_protocol::launcher::{EXEC_PREFIX, Invocation, SOCKET};
use toolgate_protocol::sockets::{accept_with_retry, short_address};

use super::link::{self, Backlog, Link};
use super::{PluginCall, PluginHost, as_text, host};
use crate::admission::call::AdmittedCall;
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::base::lease::Lease;
use crate::base::scrubber::Scrubber;
use crate::base::withheld;
use crate::model::approval_mode::EffectScope;
use crate::model::plugin::{ConfiguredTool, SecretSource};
use crate::model::policy::Verdict;
use crate::model::record::Ending;
use crate::runtime::program::{Launch, Program};
use crate::runtime::{self, OperationContext, Runtime};

/// The socket on the host for one runtime's handlers. It is created when the first handler is called.
#[derive(Default)]
pub(super) struct Callbacks {
    endpoint: OnceCell<Endpoint>,
    handlers: Arc<Handlers>,
}

struct Endpoint {
    _listener: JoinSet<()>,
    worker: PathBuf,
    lease: Lease,
}

/// The handlers that are running, by their calls.
#[derive(Default)]
struct Handlers(Mutex<HashMap<CallId, RunningHandler>>);

#[derive(Clone)]
struct RunningHandler {
    call: AdmittedCall,
    /// The folder and the runtime of the command that called the plugin.
    cwd: String,
    runtime: Weak<Runtime>,
}

/// A handler's own `$TOOLGATE_EXEC`, until this is dropped.
struct ExecLink<'a> {
    handlers: &'a Handlers,
    id: CallId,
    program: PathBuf,
}

impl PluginHost {
    pub(super) async fn run_handler(
        &self,
        call: &PluginCall,
        admitted: &AdmittedCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let PluginCall { tool, args, cwd, .. } = call;
        let (spec, agent) = (tool.spec(), self.settings.name.as_deref());
        let data = Path::new("plugins")
            .join(&tool.plugin.name)
            .join(format!("@{}", agent.unwrap_or_default()));
        let (data, exec_link) =
            (self.factory.state.folder(data)?, self.exec_link(call, admitted).await?);

        let mut command = self.host_command(tool, &spec.run)?;
        command.args(args).env_clear().env("PATH", &self.safe_path);
        command.envs(spec.env.iter().map(|(name, value)| (name, tool.fill(value))));
        let mut secrets = Vec::new();
        for (name, source) in &spec.secrets {
            let value = self.fetch_secret(admitted, tool, source).await?;
            secrets.push((format!("[secret: {name}]"), value.clone()));
            command.env(name, value);
        }
        command.env("TOOLGATE_PLUGIN_CONFIG", tool.config.to_string());
        command.env("TOOLGATE_AGENT", agent.unwrap_or_default()).env("TOOLGATE_CWD", cwd);
        command.env("TOOLGATE_PLUGIN_DATA", data).env("TOOLGATE_EXEC", &exec_link.program);
        let job = host::start(admitted, &mut command).map_err(|cause| {
            ToolError::new(format!(
                "cannot run {}, the handler of {}: {cause}. \
                 It needs mode +x, and a #! line that ends in LF",
                spec.run[0], tool.name
            ))
        })?;
        let scrubber = self.scrubber.and(secrets);
        link.attach(job, [scrubber.clone(), scrubber]).await
    }

    /// The command starts in the plugin's folder, and never in a folder that the agent can write.
    fn host_command(&self, tool: &ConfiguredTool, words: &[String]) -> Result<Command, ToolError> {
        let mut words = words.iter().map(|word| tool.fill(word));
        let mut command = Command::new(self.find_program(tool, &words.next().unwrap_or_default())?);
        command.args(words).current_dir(tool.plugin.folder.as_deref().unwrap_or(Path::new("/")));
        Ok(command)
    }

    /// Returns the secret's configured value, or else its command's output. Empty if it has neither.
    pub(super) async fn fetch_secret(
        &self,
        admitted: &AdmittedCall,
        tool: &ConfiguredTool,
        source: &SecretSource,
    ) -> Result<String, ToolError> {
        let value = tool.fill(&source.value);
        if !value.is_empty() || source.command.is_empty() {
            return Ok(value);
        }
        let printed = host::output(
            admitted,
            self.host_command(tool, &source.command)?.env("PATH", &self.safe_path),
        )
        .await;
        let failed = |stderr: String| {
            let program = &source.command[0];
            let note = withheld::show_operator(program, &stderr);
            ToolError::new(format!("`{program}` gave no secret for {}{note}", tool.name))
        };
        Ok(String::from_utf8_lossy(&printed.map_err(failed)?).trim().into())
    }

    async fn exec_link(
        &self,
        call: &PluginCall,
        admitted: &AdmittedCall,
    ) -> Result<ExecLink<'_>, StartError> {
        let Callbacks { endpoint, handlers } = &self.callbacks;
        let endpoint = endpoint.get_or_try_init(async || self.open_endpoint()).await?;
        let id = admitted.id();
        let program = endpoint.lease.path.join(format!("{EXEC_PREFIX}{id}"));
        std::os::unix::fs::symlink(&endpoint.worker, &program)
            .map_err(StartError::cannot("create", &program))?;
        let handler = RunningHandler {
            call: admitted.clone(),
            cwd: call.cwd.clone(),
            runtime: call.runtime.clone(),
        };
        handlers.0.lock().insert(id, handler);
        Ok(ExecLink { handlers, id, program })
    }

    fn open_endpoint(&self) -> Result<Endpoint, StartError> {
        let (lease, handlers) = (Lease::new(&self.factory.state)?, self.callbacks.handlers.clone());
        let socket = File::open(&lease.path)
            .and_then(|folder| UnixListener::bind(short_address(&folder, SOCKET)))
            .map_err(StartError::cannot("listen in", &lease.path))?;
        let placeholders: Vec<_> =
            self.settings.network.secrets.iter().map(|secret| secret.name.clone()).collect();
        let mut listener = JoinSet::new();
        listener.spawn(async move {
            loop {
                let socket = accept_with_retry(|| socket.accept()).await;
                tokio::spawn(handlers.clone().serve(socket, placeholders.clone()));
            }
        });
        Ok(Endpoint {
            _listener: listener,
            worker: runtime::WORKER.install(&self.factory.state)?,
            lease,
        })
    }
}

impl Handlers {
    async fn serve(self: Arc<Self>, socket: UnixStream, placeholders: Vec<String>) {
        // A handler runs with the user's rights, so it need not share the agent's backlog.
        let backlog = Backlog::default();
        link::serve(socket, &backlog, |invocation, link| self.exec(invocation, placeholders, link))
            .await;
    }

    /// Runs one use of `$TOOLGATE_EXEC`, as a child of the handler's call. The program gets no variable
    /// that `placeholders` names.
    async fn exec(
        &self,
        Invocation { args, call, .. }: Invocation,
        placeholders: Vec<String>,
        mut link: Link,
    ) -> Result<i32, ToolError> {
        let handler = call.and_then(|id| self.0.lock().get(&id.parse().ok()?).cloned());
        let RunningHandler { call, cwd, runtime } =
            handler.ok_or_else(|| ToolError::new("this handler's call has ended"))?;
        let runtime = runtime.upgrade().ok_or_else(|| ToolError::new("the runtime is gone"))?;
        if args.is_empty() {
            return Err(ToolError::new("$TOOLGATE_EXEC takes a program and its arguments"));
        }
        let mut pending = call.child(Some(call.id()), "run", "run");
        pending.record.params = json!({"argv": as_text(&args)});
        pending.record.scope = EffectScope::SameAsParent;

        let launch = Launch { argv: args, bare: Some(placeholders), ..Launch::default() };
        let effect = |admitted| async move {
            let outcome =
                match Program::start(runtime, &OperationContext::new(&admitted, Some(cwd)), launch)
                    .await
                {
                    Ok(program) => link.attach(program, [Scrubber::none(), Scrubber::none()]).await,
                    Err(error) => Err(error),
                };
            let ending =
                Ending { exit_code: outcome.as_ref().ok().copied(), ..Ending::of(&outcome) };
            (outcome, ending)
        };
        pending.execute(Verdict::by_default(), effect).await?
    }
}

impl Drop for ExecLink<'_> {
    fn drop(&mut self) {
        self.handlers.0.lock().remove(&self.id);
        let _ = fs::remove_file(&self.program);
    }
}
