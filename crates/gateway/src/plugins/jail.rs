//! Runs a program of the host's in a fresh sandbox: with the workspace, its own hosts, and
//! placeholders for its secrets.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolgate_protocol::call::{ReadBytes, Write};
use toolgate_protocol::plan::{Access, WORKSPACE_ALIAS};

use super::link::Link;
use super::{Desk, Errand};
use crate::call::ToolError;
use crate::network::{HostPattern, NetworkSpec, SecretSpec};
use crate::plan::in_home;
use crate::program::{Launch, Program};
use crate::runtime::{Runtime, RuntimeSpec};
use crate::settings::{EnvSpec, Inherited, MountSpec, Settings, WorkspaceSpec};

impl Desk {
    pub(super) async fn run_jailed(
        &self,
        errand: &Errand,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let (lent, spec) = (&errand.lent, errand.lent.spec());
        let program = self.find_program(lent, &lent.fill(&spec.run[0]))?;
        // The links on the way to the plugin's folder are not inside.
        let program = if spec.run[0].contains('/') {
            program.canonicalize().unwrap_or(program)
        } else {
            program
        };
        let variables = spec.env.iter().map(|(name, value)| (name.clone(), lent.fill(value)));
        // No venv and no folder of the agent's: what it put there would run with the secrets' use.
        let path = ("PATH".into(), self.safe_path.to_string_lossy().into_owned());
        let variables = variables.filter(|(_, value)| !value.is_empty()).chain([path]);
        let settings = Settings {
            env: variables.map(|(name, value)| EnvSpec { name, value: Some(value) }).collect(),
            plugin_files: lent
                .plugin
                .folder
                .iter()
                .flat_map(|folder| folder.canonicalize())
                .chain(installation(&program))
                .collect(),
            network: self.network_of(errand).await?,
            has_fresh_home: true,
            ..self.beside()
        };
        let jail = Arc::new(Runtime::start(&settings, &self.state).await?);

        let fixed = spec.run[1..].iter().map(|word| lent.fill(word).into());
        let argv = [program.into()]
            .into_iter()
            .chain(fixed)
            .chain(with_files_copied(errand, &jail).await?);
        let launch = Launch {
            argv: argv.collect(),
            setting: self.cwd_beside(&errand.cwd).into(),
            terminal: None,
            bare: None,
        };
        link.attach(
            Program::start(jail, launch, errand.origin.clone(), None).await?,
            self.scrubbers(),
        )
        .await
    }

    /// A sandbox on this machine that shows the workspace as the agent's runtime does, and no more.
    pub(super) fn beside(&self) -> Settings {
        let own = &self.settings;
        Settings {
            name: own.name.clone(),
            runtime: Some(RuntimeSpec::Sandbox),
            workspace: self
                .workspace
                .clone()
                .map_or(WorkspaceSpec::None, |(host, _)| WorkspaceSpec::Folder(host)),
            inherited: Inherited { writable: self.writable.clone(), git_remotes: None },
            mounts: own
                .mounts
                .iter()
                .filter(|mount| self.protects_workspace(mount))
                .cloned()
                .collect(),
            limits: own.limits,
            hide: own.hide.clone(),
            key_files: own.key_files.clone(),
            allow_git_config: own.allow_git_config,
            commands_cannot_write: own.commands_cannot_write,
            ..Settings::default()
        }
    }

    fn protects_workspace(&self, mount: &MountSpec) -> bool {
        let Some((workspace, _)) = &self.workspace else { return false };
        let is_inside = match &mount.destination {
            Some(at) => at.starts_with(workspace) || at.starts_with(WORKSPACE_ALIAS),
            None => in_home(&mount.source).canonicalize().is_ok_and(|at| at.starts_with(workspace)),
        };
        is_inside && mount.access == Access::Read
    }

    /// `None` if the caller's folder is not in the workspace.
    pub(super) fn cwd_beside(&self, cwd: &str) -> Option<String> {
        let (host, inside) = self.workspace.as_ref()?;
        let rest = [inside, Path::new(WORKSPACE_ALIAS)]
            .into_iter()
            .find_map(|at| Path::new(cwd).strip_prefix(at).ok())?;
        Some(host.join(rest).display().to_string())
    }

    async fn network_of(&self, Errand { lent, .. }: &Errand) -> Result<NetworkSpec, ToolError> {
        let mut network =
            NetworkSpec { own_port: self.settings.network.own_port, ..NetworkSpec::default() };
        let mut fetched = HashMap::new();
        for (name, source) in &lent.spec().secrets {
            // `api.${config.host}` is no host where that is an address.
            let hosts: Vec<_> =
                source.hosts.iter().filter_map(|host| host_of(&lent.fill(host))).collect();
            if let Some(host) =
                source.hosts.iter().find(|host| !host.contains("${") && host_of(host).is_none())
            {
                return Err(ToolError::new(format!(
                    "the secret {name} of {}: {host:?} is no host",
                    lent.name
                )));
            }
            network.allow.extend(hosts.iter().cloned().map(Into::into));
            let value = match fetched.entry((&source.value, &source.command)) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(self.fetch_secret(lent, source).await?),
            };
            if !value.is_empty() && !hosts.is_empty() {
                let invalid =
                    |why| ToolError::new(format!("the secret {name} of {}: {why}", lent.name));
                network.secrets.push(SecretSpec::new(name, value, hosts).map_err(invalid)?);
            }
        }
        Ok(network)
    }
}

/// Also of a URL.
fn host_of(text: &str) -> Option<HostPattern> {
    text.split_once("://").map_or(text, |(_, rest)| rest).split('/').next()?.parse().ok()
}

/// A Node program needs the packages beside it, which `PATH` does not lead to.
fn installation(program: &Path) -> Option<PathBuf> {
    let real = program.canonicalize().ok()?;
    real.ancestors().filter(|folder| folder.ends_with("node_modules")).last().map(Into::into)
}

/// A file that an option names may lie where the jail cannot see, as in the caller's `/tmp`.
async fn with_files_copied(errand: &Errand, jail: &Runtime) -> Result<Vec<OsString>, ToolError> {
    let (options, mut args) = (&errand.lent.spec().file_options, errand.args.clone());
    for (index, arg) in errand.args.iter().enumerate() {
        let Some(arg) = arg.to_str() else { continue };
        let follows_one =
            index > 0 && options.iter().any(|option| errand.args[index - 1] == **option);
        let joined =
            arg.split_once('=').filter(|(name, _)| options.iter().any(|option| option == name));
        let (prefix, path) = match joined {
            _ if follows_one => (String::new(), arg),
            Some((name, path)) => (format!("{name}="), path),
            None => continue,
        };
        let caller = errand.origin.runtime.upgrade().filter(|_| path != "-");
        let Some(caller) = caller else { continue };
        // What the caller cannot read is left for the program to complain of.
        if let Ok(content) =
            caller.ask(Some(errand.cwd.clone()), ReadBytes { path: path.into() }).await
        {
            let copy = format!("/dev/shm/argument-{index}");
            jail.ask(None, Write { path: copy.clone(), content }).await?;
            args[index] = format!("{prefix}{copy}").into();
        }
    }
    Ok(args)
}
