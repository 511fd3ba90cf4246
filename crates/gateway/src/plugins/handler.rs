//! Handlers, which run on the host, and `$TOOLGATE_EXEC`, their way back into the runtime.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use toolgate_protocol::launcher::{EXEC_PREFIX, Invocation, SOCKET};
use toolgate_protocol::sockets::{patiently, short_address};

use super::host::HostJob;
use super::link::{self, Link};
use super::manifest::SecretSource;
use super::room::Room;
use super::{ConfiguredTool, Desk, Errand, as_text};
use crate::approval_mode::Extent;
use crate::call::ToolError;
use crate::call_id::CallId;
use crate::commands::Origin;
use crate::error::StartError;
use crate::lease::Lease;
use crate::policy::Verdict;
use crate::program::{Launch, Program};
use crate::runtime;
use crate::scrubber::Scrubber;

/// A socket on the host for one runtime's handlers, made when the first is called.
#[derive(Default)]
pub(super) struct Callbacks {
    door: OnceCell<Door>,
    callers: Arc<Callers>,
}

struct Door {
    _listener: JoinSet<()>,
    worker: PathBuf,
    lease: Lease,
}

/// The handlers that are running, each with its caller's folder.
#[derive(Default)]
struct Callers(Mutex<HashMap<CallId, (Origin, String)>>);

/// A handler's own `$TOOLGATE_EXEC`, until this is dropped.
struct Pass<'a> {
    callers: &'a Callers,
    id: CallId,
    program: PathBuf,
}

impl Desk {
    pub(super) async fn run_handler(
        &self,
        errand: &Errand,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let Errand { lent, args, cwd, .. } = errand;
        let (spec, agent) = (lent.spec(), self.settings.name.as_deref());
        let data = Path::new("plugins")
            .join(&lent.plugin.name)
            .join(format!("@{}", agent.unwrap_or_default()));
        let (data, pass) = (self.state.folder(data)?, self.pass(errand).await?);

        let mut command = self.host_command(lent, &spec.run)?;
        command.args(args).env_clear().env("PATH", &self.safe_path);
        command.envs(spec.env.iter().map(|(name, value)| (name, lent.fill(value))));
        let mut secrets = Vec::new();
        for (name, source) in &spec.secrets {
            let value = self.fetch_secret(lent, source).await?;
            secrets.push((format!("[secret: {name}]"), value.clone()));
            command.env(name, value);
        }
        command.env("TOOLGATE_PLUGIN_CONFIG", lent.config.to_string());
        command.env("TOOLGATE_AGENT", agent.unwrap_or_default()).env("TOOLGATE_CWD", cwd);
        command.env("TOOLGATE_PLUGIN_DATA", data).env("TOOLGATE_EXEC", &pass.program);
        let job = HostJob::start(&mut command).map_err(|cause| {
            ToolError::new(format!(
                "cannot run {}, the handler of {}: {cause}. \
                 It needs mode +x, and a #! line that ends in LF",
                spec.run[0], lent.name
            ))
        })?;
        let scrubber = self.scrubber.and(secrets);
        link.attach(job, [scrubber.clone(), scrubber]).await
    }

    /// In the plugin's folder, and never in one that the agent can write.
    fn host_command(&self, lent: &ConfiguredTool, words: &[String]) -> Result<Command, ToolError> {
        let mut words = words.iter().map(|word| lent.fill(word));
        let mut command = Command::new(self.find_program(lent, &words.next().unwrap_or_default())?);
        command.args(words).current_dir(lent.plugin.folder.as_deref().unwrap_or(Path::new("/")));
        Ok(command)
    }

    /// Empty if there is none.
    pub(super) async fn fetch_secret(
        &self,
        lent: &ConfiguredTool,
        source: &SecretSource,
    ) -> Result<String, ToolError> {
        let value = lent.fill(&source.value);
        if !value.is_empty() || source.command.is_empty() {
            return Ok(value);
        }
        let printed =
            HostJob::output(self.host_command(lent, &source.command)?.env("PATH", &self.safe_path))
                .await;
        let failed = |said| {
            ToolError::new(format!(
                "`{}` gave no secret for {}: {said}",
                source.command[0], lent.name
            ))
        };
        Ok(String::from_utf8_lossy(&printed.map_err(failed)?).trim().into())
    }

    async fn pass(&self, errand: &Errand) -> Result<Pass<'_>, StartError> {
        let Callbacks { door, callers } = &self.callbacks;
        let door = door.get_or_try_init(async || self.open_door()).await?;
        let id = errand.origin.intent.id;
        let program = door.lease.path.join(format!("{EXEC_PREFIX}{id}"));
        std::os::unix::fs::symlink(&door.worker, &program)
            .map_err(StartError::cannot("create", &program))?;
        callers.0.lock().insert(id, (errand.origin.clone(), errand.cwd.clone()));
        Ok(Pass { callers, id, program })
    }

    fn open_door(&self) -> Result<Door, StartError> {
        let (lease, callers) = (Lease::new(&self.state)?, self.callbacks.callers.clone());
        let socket = File::open(&lease.path)
            .and_then(|folder| UnixListener::bind(short_address(&folder, SOCKET)))
            .map_err(StartError::cannot("listen in", &lease.path))?;
        let placeholders: Vec<_> =
            self.settings.network.secrets.iter().map(|lent| lent.name.clone()).collect();
        let mut listener = JoinSet::new();
        listener.spawn(async move {
            loop {
                let socket = patiently(|| socket.accept()).await;
                tokio::spawn(callers.clone().attend(socket, placeholders.clone()));
            }
        });
        Ok(Door { _listener: listener, worker: runtime::install_worker(&self.state)?, lease })
    }
}

impl Callers {
    async fn attend(self: Arc<Self>, socket: UnixStream, placeholders: Vec<String>) {
        // A handler runs with the user's rights, so it need share no limit.
        let room = Room::default();
        link::converse(socket, &room, async |Invocation { args, call, .. }, mut link| {
            let handler = call.and_then(|id| self.0.lock().get(&id.parse().ok()?).cloned());
            let (handler, cwd) =
                handler.ok_or_else(|| ToolError::new("this handler's call has ended"))?;
            let runtime =
                handler.runtime.upgrade().ok_or_else(|| ToolError::new("the runtime is gone"))?;
            if args.is_empty() {
                return Err(ToolError::new("$TOOLGATE_EXEC takes a program and its arguments"));
            }
            let origin = handler.child(Some(handler.intent.id), "run", "run");
            let intent = crate::intent::Intent {
                params: json!({"argv": as_text(&args)}),
                extent: Extent::AsItsParent,
                ..origin.intent.clone()
            };
            let ticket = origin.admission.admit(intent, Verdict::by_default()).await?;
            let launch = Launch {
                argv: args,
                setting: Some(cwd).into(),
                terminal: None,
                bare: Some(placeholders),
            };
            let program = Program::start(runtime, launch, origin, Some(ticket)).await?;
            link.attach(program, [Scrubber::none(), Scrubber::none()]).await
        })
        .await;
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        self.callers.0.lock().remove(&self.id);
        let _ = fs::remove_file(&self.program);
    }
}
