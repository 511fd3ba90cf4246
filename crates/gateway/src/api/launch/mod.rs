//! Runs another agent's client, for `toolgate launch`.
//!
//! The launch is one call, but it does not own what the client changes. [`steps`] records a call for each turn of the
//! agent, and those do.

mod steps;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::join;
use futures_util::stream;
use serde_json::json;
use tokio::sync::oneshot;
use toolgate_protocol::call::{Terminal, Unpack};
use toolgate_protocol::plan::Purpose;

use super::gateway::Gateway;
use crate::admission::call::AdmittedCall;
use crate::admission::steps::Steps;
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::config::profiles::home::{self, Destination};
use crate::model::profile::ClientSetup;
use crate::model::protections;
use crate::model::record::LAUNCH;
use crate::runtime::program::{Controller, Input, Launch, Outputs, Program};
use crate::runtime::{OperationContext, Runtime, transfer};

const CHUNK_SIZE: usize = 256 << 10;

impl Gateway {
    /// Like [`Self::run`]. `id` becomes that of the launch's own call.
    pub async fn launch<T>(
        &self,
        id: CallId,
        client: &ClientSetup,
        terminal: Option<Terminal>,
        relay: impl AsyncFnOnce(Input, &mut Outputs, Controller) -> T,
    ) -> Result<T, ToolError> {
        let words = Vec::from_iter(client.argv.iter().map(|word| word.to_string_lossy()));
        let params = json!({"profile": client.profile, "argv": words});
        let (pending, runtime, verdict) = self.users_command(id, LAUNCH, params)?;
        // Besides, its home there would be a real one.
        if !protections::takes_flag(runtime.spec(), "--secret") {
            let why = format!(
                "the runtime {} cannot keep a key outside, so it cannot launch a client",
                runtime.spec()
            );
            return Err(StartError::new(why).hint("use the sandbox, a container or a pod").into());
        }
        let effect = async |call: AdmittedCall| {
            let (steps, events) = Steps::new();
            let (watching, is_watching) = oneshot::channel();
            let context =
                OperationContext { is_tracked: false, ..OperationContext::new(&call, None) };
            let start = async {
                copy_settings(&runtime, &context, client).await?;
                is_watching.await.map_err(|_| ToolError::unexpected_reply())??;
                runtime.commands().report_to(steps.clone());
                Program::start(
                    runtime.clone(),
                    &context,
                    Launch { argv: client.argv.clone(), terminal, ..Launch::default() },
                )
                .await
            };
            let run = async {
                let ended = Program::relay(start.await, relay).await;
                steps.report_exit();
                ended
            };
            join(
                run,
                steps::record(
                    &runtime,
                    &call,
                    &steps,
                    events,
                    watching,
                    !client.key_sources.is_empty(),
                ),
            )
            .await
            .0
        };
        pending.execute(verdict, effect).await?
    }
}

async fn copy_settings(
    runtime: &Arc<Runtime>,
    context: &OperationContext,
    client: &ClientSetup,
) -> Result<(), ToolError> {
    let plan = runtime.plan();
    let home = plan.env.get("HOME").map(Path::new).or(plan.spare_home.as_deref());
    // `--env HOME` could name a folder of the user's.
    let is_private = |home| {
        plan.view().is_some_and(|view| {
            view.mounts.iter().any(|mount| mount.at == home && mount.purpose == Purpose::Private)
        })
    };
    let mounts = plan
        .view()
        .into_iter()
        .flat_map(|view| &view.mounts)
        .filter(|mount| mount.purpose == Purpose::Requested);
    let to = Destination {
        workspace: runtime.folder().unwrap_or_default(),
        writable: &runtime.host_access().writable,
        mounted: mounts.filter_map(|mount| mount.at.strip_prefix(home?).ok()).collect(),
    };
    let archive = home::pack(&client.files, &to)?;
    let chunks = stream::iter(archive.chunks(CHUNK_SIZE).map(Ok::<_, ToolError>));
    let replaced =
        if home.is_some_and(is_private) { home::replaced(&client.files, &to) } else { Vec::new() };
    let request = Unpack { path: "~".into(), replaced, ..Unpack::default() };
    transfer::upload(runtime, context, request, chunks).await.map(drop).map_err(|why| {
        let error = StartError::new(format!("the client's settings cannot be copied in: {why}"));
        error.hint("an earlier run may have put something in their way in ~. Remove it in `toolgate run`").into()
    })
}
