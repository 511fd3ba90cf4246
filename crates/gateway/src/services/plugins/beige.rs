//! Runs a plugin that was written for Beige.
//!
//! `beige.mjs` loads the plugin in Node, and answers calls as an MCP server would. So an MCP [`Server`] supervises it: that
//! starts it in its sandbox, bounds its time and its output, redacts its secrets, and starts it again after a failure.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use toolgate_protocol::launcher::{MAX_CHUNK_SIZE, ToLauncher};
use toolgate_protocol::plan::WORKSPACE_ALIAS;

use super::link::Link;
use super::{PluginCall, PluginHost, as_text};
use crate::admission::call::AdmittedCall;
use crate::base::error::{StartError, ToolError};
use crate::base::state;
use crate::model::mcp::{EnabledServer, Program, Request, ServerKind, Spec, Transport};
use crate::model::network::SecretSpec;
use crate::model::plugin::{ConfiguredTool, Hosting, SHARED_CODE};
use crate::services::mcp::{LaunchContext, Server};

const HOST_PROGRAM: &str = include_str!("beige.mjs");
/// A package's own `node_modules` is at most this far above its plugins.
const PACKAGE_DEPTH: usize = 3;
const FAILED: i32 = 1;

impl PluginHost {
    /// One program for each Beige plugin, which all of that plugin's tools share.
    pub(super) fn beige_programs(&self) -> Result<Vec<Arc<Server>>, StartError> {
        let mut programs = Vec::<Arc<Server>>::new();
        for tool in &self.settings.plugins {
            let Some(hosting) = &tool.hosting else { continue };
            if programs.iter().all(|program| program.name() != tool.plugin.name) {
                let program = Server::new(EnabledServer {
                    spec: self.spec_of(tool, hosting)?.into(),
                    only: None,
                });
                let (settings, access, factory) =
                    (self.settings.clone(), self.access.clone(), self.factory.clone());
                program.set_context(LaunchContext { settings, access, factory })?;
                programs.push(program.into());
            }
        }
        Ok(programs)
    }

    fn spec_of(&self, tool: &ConfiguredTool, hosting: &Hosting) -> Result<Spec, StartError> {
        let (name, state) = (&tool.plugin.name, &self.factory.state);
        let folder = tool.plugin.folder.as_deref().expect("no Beige plugin is bundled");
        let folder = folder.canonicalize().map_err(StartError::cannot("find", folder))?;
        let hash = blake3::hash(HOST_PROGRAM.as_bytes()).to_hex();
        let script = state.folder("plugins/.hosts")?.join(format!("{hash:.16}.mjs"));
        if !script.exists() {
            state::put(&script, HOST_PROGRAM.as_bytes(), 0o644)?;
        }

        let mut env = hosting.env.clone();
        if hosting.sandbox.is_none() {
            let own = format!("@{}", self.settings.name.as_deref().unwrap_or_default());
            let data = state.folder(Path::new("plugins").join(name).join(own))?;
            env.insert("TOOLGATE_PLUGIN_DATA".into(), data.display().to_string());
        }
        let packages =
            folder.ancestors().take(PACKAGE_DEPTH + 1).map(|around| around.join("node_modules"));
        let code = [folder.clone(), folder.join(SHARED_CODE)].into_iter().chain(packages);
        // A link among a stranger's files must not get one of the user's folders mounted.
        let files =
            code.filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir())).collect();
        let args = [script, folder].map(|path| path.display().to_string()).into();
        let program = Program {
            path: "node".into(),
            args,
            env,
            sandbox: hosting.sandbox.clone(),
            files,
            ..Program::default()
        };
        Ok(Spec {
            name: name.clone(),
            kind: ServerKind::Plugin,
            command: name.clone(),
            transport: Transport::Stdio(program.into()),
            timeout: hosting.timeout,
            is_command_only: true,
            secrets: tool.secrets(),
        })
    }

    pub(super) async fn run_beige(
        &self,
        call: &PluginCall,
        admitted: &AdmittedCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let PluginCall { tool, args, .. } = call;
        let program = self
            .beige
            .iter()
            .find(|program| program.name() == tool.plugin.name)
            .expect("each plugin has one");
        let (sandbox, mut config) = (program.spec().sandbox(), tool.config.clone());
        mark_secrets(&mut config, sandbox.map_or(&[], |sandbox| &sandbox.network.secrets));
        // The config travels with the call, since a program that the plugin starts could read a variable.
        let arguments = json!({"args": as_text(args), "config": config, "session": self.session(call, admitted, program)});
        let request = Request::Tool { name: tool.spec().registered_name.clone(), arguments };
        let result = match link.unless_signalled(program.call(admitted, request, None)).await {
            Ok(result) => result?,
            Err(code) => return Ok(code),
        };

        let notes = result["content"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|block| block["text"].as_str());
        let notes: String = notes.map(|note| format!("{note}\n")).collect();
        if result["isError"] == true {
            // The next call loads the plugin anew, by when the user may have mended it.
            program.stop().await;
            return Err(ToolError::new(format!(
                "the plugin {} {:.2000}",
                tool.plugin.name,
                notes.trim_end()
            )));
        }
        let answer = &result["structuredContent"];
        let code = answer["exitCode"]
            .as_u64()
            .and_then(|code| u8::try_from(code).ok())
            .map_or(FAILED, Into::into);
        let mut output = answer["output"].as_str().unwrap_or_default().to_owned();
        if !output.is_empty() && !output.ends_with('\n') {
            output.push('\n');
        }
        // Beige prints a failed call's output on stderr.
        let stream = if code == 0 { ToLauncher::Stdout } else { ToLauncher::Stderr };
        for (text, stream) in [(output, stream), (notes, ToLauncher::Stderr)] {
            for chunk in self.scrubber.clone().pass(text.as_bytes(), false).chunks(MAX_CHUNK_SIZE) {
                link.print(chunk, stream).await;
            }
        }
        Ok(code)
    }

    /// Beige's `SessionContext`.
    fn session(&self, call: &PluginCall, admitted: &AdmittedCall, program: &Server) -> Value {
        let sees_workspace =
            program.spec().sandbox().is_none_or(|sandbox| sandbox.workspace.is_some());
        let workspace = self.access.workspace.as_deref().filter(|_| sees_workspace);
        let on_host = self.path_on_host(&call.cwd).map(PathBuf::from);
        let cwd = on_host
            .as_deref()
            .zip(workspace)
            .and_then(|(cwd, workspace)| cwd.strip_prefix(workspace).ok());
        let (record, agent) =
            (admitted.record(), self.settings.name.as_deref().unwrap_or("default"));
        json!({
            "sessionKey": format!("toolgate:{agent}:{}", record.conversation.as_deref().unwrap_or("default")),
            "channel": "toolgate",
            "agentName": agent,
            "workspaceDir": workspace.or(program.is_sandboxed().then_some(WORKSPACE_ALIAS.as_ref())),
            "cwd": cwd.map(|path| path.to_string_lossy()).filter(|path| !path.is_empty()),
        })
    }
}

/// Replaces each secret's value with its name between two NULs, where `beige.mjs` puts the secret's placeholder.
fn mark_secrets(config: &mut Value, secrets: &[SecretSpec]) {
    match config {
        Value::String(text) => {
            secrets.iter().for_each(|secret| {
                *text = text.replace(&secret.value, &format!("\0{}\0", secret.name))
            });
        }
        Value::Array(items) => items.iter_mut().for_each(|item| mark_secrets(item, secrets)),
        Value::Object(fields) => fields.values_mut().for_each(|field| mark_secrets(field, secrets)),
        _ => {}
    }
}
