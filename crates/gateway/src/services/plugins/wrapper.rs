//! Runs a wrapper plugin: a host program in a fresh sandbox. That sandbox has the workspace, the
//! plugin's own hosts, and placeholders for the plugin's secrets.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolgate_protocol::call::{ReadBytes, Write};

use super::link::Link;
use super::{PluginCall, PluginHost};
use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::base::paths::node_packages;
use crate::model::network::rules::HostPattern;
use crate::model::network::{NetworkSpec, SecretSpec};
use crate::model::plugin::ConfiguredTool;
use crate::model::settings::{EnvSpec, Role};
use crate::runtime::program::{Launch, Program};
use crate::runtime::{OperationContext, Runtime};

impl PluginHost {
    pub(super) async fn run_wrapper(
        &self,
        call: &PluginCall,
        admitted: &AdmittedCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let (tool, spec) = (&call.tool, call.tool.spec());
        let program = self.find_program(tool, &tool.fill(&spec.run[0]))?;
        // The links on the way to the plugin's folder do not exist in the sandbox, so resolve them
        // here.
        let program = if spec.run[0].contains('/') {
            program.canonicalize().unwrap_or(program)
        } else {
            program
        };
        let variables = spec.env.iter().map(|(name, value)| (name.clone(), tool.fill(value)));
        // PATH has no folder that the agent can write, since a program there could use the plugin's
        // secrets.
        let path = ("PATH".into(), self.safe_path.to_string_lossy().into_owned());
        let variables = variables.filter(|(_, value)| !value.is_empty()).chain([path]);
        let folder = tool.plugin.folder.iter().flat_map(|folder| folder.canonicalize());
        let role = Role::Wrapper {
            env: variables.map(|(name, value)| EnvSpec { name, value: Some(value) }).collect(),
            files: folder.chain(installation(&program)).collect(),
            network: self.network_of(tool, admitted).await?.into(),
        };
        let sandbox = self.start_child(role).await?;

        let fixed = spec.run[1..].iter().map(|word| tool.fill(word).into());
        let args = with_files_copied(call, admitted, &sandbox).await?;
        let argv = [program.into()].into_iter().chain(fixed).chain(args).collect();
        let context = OperationContext::new(admitted, self.path_on_host(&call.cwd));
        let program =
            Program::start(sandbox, &context, Launch { argv, ..Launch::default() }).await?;
        link.attach(program, [self.scrubber.clone(), self.scrubber.clone()]).await
    }

    async fn network_of(
        &self,
        tool: &ConfiguredTool,
        admitted: &AdmittedCall,
    ) -> Result<NetworkSpec, ToolError> {
        let mut network = NetworkSpec::default();
        let mut fetched = HashMap::new();
        for host in &tool.spec().hosts {
            let invalid =
                || ToolError::new(format!("the hosts of {}: {host:?} is no host", tool.name));
            network.allow.push(host_of(&tool.fill(host)).ok_or_else(invalid)?.into());
        }
        for (name, source) in &tool.spec().secrets {
            // A host that does not parse is skipped, as `api.${config.host}` is when the config holds
            // an IP address.
            let hosts: Vec<_> =
                source.hosts.iter().filter_map(|host| host_of(&tool.fill(host))).collect();
            if let Some(host) =
                source.hosts.iter().find(|host| !host.contains("${") && host_of(host).is_none())
            {
                return Err(ToolError::new(format!(
                    "the secret {name} of {}: {host:?} is no host",
                    tool.name
                )));
            }
            network.allow.extend(hosts.iter().cloned().map(Into::into));
            let value = match fetched.entry((&source.value, &source.command)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.fetch_secret(admitted, tool, source).await?),
            };
            if !value.is_empty() && !hosts.is_empty() {
                let invalid =
                    |why| ToolError::new(format!("the secret {name} of {}: {why}", tool.name));
                network.secrets.push(SecretSpec::new(name, value, hosts).map_err(invalid)?);
            }
        }
        Ok(network)
    }
}

/// Parses a host, or the host of a URL.
fn host_of(text: &str) -> Option<HostPattern> {
    text.split_once("://").map_or(text, |(_, rest)| rest).split('/').next()?.parse().ok()
}

/// A Node program needs the packages beside it, which `PATH` does not lead to.
fn installation(program: &Path) -> Option<PathBuf> {
    node_packages(&program.canonicalize().ok()?).map(Into::into)
}

/// Copies the files that options name into the sandbox, and returns the rewritten arguments. The
/// originals may be where the sandbox cannot see them, as in the caller's `/tmp`.
async fn with_files_copied(
    call: &PluginCall,
    admitted: &AdmittedCall,
    sandbox: &Arc<Runtime>,
) -> Result<Vec<OsString>, ToolError> {
    let (options, mut args) = (&call.tool.spec().file_options, call.args.clone());
    for (index, arg) in call.args.iter().enumerate() {
        let Some(arg) = arg.to_str() else { continue };
        let follows_one =
            index > 0 && options.iter().any(|option| call.args[index - 1] == **option);
        let joined =
            arg.split_once('=').filter(|(name, _)| options.iter().any(|option| option == name));
        let (prefix, path) = match joined {
            _ if follows_one => (String::new(), arg),
            Some((name, path)) => (format!("{name}="), path),
            None => continue,
        };
        let caller = call.runtime.upgrade().filter(|_| path != "-");
        let Some(caller) = caller else { continue };
        // If the caller cannot read the file, the argument stays as it is, and the program reports the
        // error.
        if let Ok(content) =
            caller.query(Some(call.cwd.clone()), ReadBytes { path: path.into() }).await
        {
            let copy = format!("/dev/shm/argument-{index}");
            sandbox
                .perform(
                    &OperationContext::new(admitted, None),
                    Write { path: copy.clone(), content },
                )
                .await?;
            args[index] = format!("{prefix}{copy}").into();
        }
    }
    Ok(args)
}
