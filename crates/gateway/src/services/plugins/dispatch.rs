//! Takes a launcher's invocation, judges it, and hands it to the right kind of plugin.

use std::sync::Weak;
use std::time::Duration;

use serde_json::json;
use toolgate_protocol::launcher::{GIT_HELPERS, Invocation, SIGNER, ToLauncher};

use super::link::{self, Link};
use super::{PluginCall, PluginHost, as_text, git};
use crate::admission::call::{AdmittedCall, PendingCall};
use crate::admission::commands::Commands;
use crate::base::error::ToolError;
use crate::model::approval_mode::EffectScope;
use crate::model::plugin::words;
use crate::model::record::Ending;
use crate::runtime::{Inbound, Runtime};

/// The exit code that `timeout` has for this.
const TIMED_OUT: i32 = 124;

impl PluginHost {
    pub(crate) async fn serve(&self, Inbound { tunnel, commands, runtime, .. }: Inbound) {
        let dispatch = |invocation, mut link| async move {
            self.dispatch(invocation, &commands, runtime, &mut link).await
        };
        link::serve(tunnel, &self.backlog, dispatch).await;
    }

    /// Returns the launcher's exit code.
    async fn dispatch(
        &self,
        invocation: Invocation,
        commands: &Commands,
        runtime: Weak<Runtime>,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let Invocation { name, args, cwd, call, has_own, .. } = invocation;
        let found = commands.find(call.and_then(|id| id.parse().ok()));
        let (command, parent) = found.ok_or_else(|| ToolError::new("no command has run here"))?;
        let wanted = if GIT_HELPERS.contains(&&*name) { "git" } else { &name };
        let mut pending = command.child(parent, wanted, "plugin");
        pending.record.cwd = Some(cwd.clone());
        pending.record.approval_mode = commands.approval_mode(parent);

        if let Some(server) = self.servers.iter().find(|server| server.command() == name) {
            return self.call_mcp(server, &as_text(&args), pending, link).await;
        }
        let Some(tool) = self.settings.plugins.iter().find(|tool| tool.name == wanted).cloned()
        else {
            let why = format!("this agent has no plugin {name:.100}");
            pending.record.params = json!({"args": as_text(&args)});
            pending.refuse(&why).await;
            return Err(ToolError::new(why));
        };
        let call = PluginCall { tool, args, cwd, runtime };
        if call.tool.is_git() && name == SIGNER {
            self.sign_git_object(&call, pending, link).await
        } else if call.tool.is_git() && GIT_HELPERS.contains(&&*name) {
            self.serve_git_transport(&call, pending, link).await
        } else if call.tool.is_git() && !has_own {
            let parent = command.call.in_another_runtime(pending.record.approval_mode);
            self.run_hosts_git(call, &parent, link).await
        } else {
            self.execute(&call, pending, link).await
        }
    }

    async fn execute(
        &self,
        call: &PluginCall,
        mut pending: PendingCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let args = as_text(&call.args);
        let verb = words::verb(&args, &call.tool.spec().global_options).unwrap_or_default();
        if call.tool.is_git() && !git::REMOTE_COMMANDS.contains(&verb) {
            pending.record.scope = EffectScope::SameAsParent;
        }
        let verdict = call.tool.judge(&args, &self.settings.policy);
        pending.record.params = json!({"args": args});

        let signalled = link.signalled();
        let effect = |admitted| async move {
            let outcome = self.run_within_limit(call, &admitted, link).await;
            let output = Some(String::from_utf8_lossy(&link.transcript).into_owned())
                .filter(|text| !text.is_empty());
            let ending = Ending {
                exit_code: outcome.as_ref().ok().copied(),
                output,
                ..Ending::of(&outcome)
            };
            (outcome, ending)
        };
        pending.execute_unless(async { Ok(Ok(signalled.await)) }, verdict, effect).await?
    }

    async fn run_within_limit(
        &self,
        call: &PluginCall,
        admitted: &AdmittedCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let spec = call.tool.spec();
        let run = async {
            match (call.tool.is_git(), spec.jail) {
                (true, _) => self.run_own_git(call, admitted, link).await,
                _ if call.tool.plugin.is_beige => self.run_beige(call, admitted, link).await,
                (_, true) => self.run_wrapper(call, admitted, link).await,
                _ => self.run_handler(call, admitted, link).await,
            }
        };
        let limit = spec
            .timeout_seconds
            .map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
        if let Ok(outcome) = tokio::time::timeout(limit, run).await {
            return outcome;
        }
        let line = format!("toolgate: {} timed out after {limit:?}\n", call.tool.name);
        link.send(ToLauncher::Stderr(line.into_bytes().into())).await;
        Ok(TIMED_OUT)
    }
}
