//! Checks each part of a config, and turns it into a [`SettingsLayer`].
//!
//! A [`Section`] is a position in the file. Its methods convert the value at that position, so that each
//! error names the right key and line. The modules `llm`, `mcp` and `network` add methods for their
//! sections.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value};
use toolgate_protocol::plan::{Limits, Restriction};

use super::layer::{PluginConfig, SettingsLayer};
use super::pod_template::read_template;
use super::source::Source;
use super::syntax::Key;
use super::tool_sources::ToolSources;
use super::{credentials, file};
use crate::base::error::{StartError, suggest};
use crate::base::paths::in_home;
use crate::base::{keys, variables};
use crate::model::draft::DraftName;
use crate::model::limits::{self, Amount};
use crate::model::mcp::plain_name;
use crate::model::plugin::Hosting;
use crate::model::policy::{Rule, Subject};
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{EnvSpec, MountSpec, WorkspaceSpec};
use crate::model::tools;
use crate::model::tree::{Bounds, Tracking};

const MAX_NAME_SIZE: usize = 64;

/// One value of the file as it was written, and the key that leads to it.
pub(super) struct Section<'a> {
    pub(super) source: &'a Source,
    pub(super) sources: &'a ToolSources,
    pub(super) key: Key,
    pub(super) written: &'a Value,
}

impl Section<'_> {
    pub(super) fn field(&self, name: &str) -> Self {
        Self { key: self.key.field(name), written: &self.written[name], ..*self }
    }

    pub(super) fn item(&self, index: usize) -> Self {
        Self { key: self.key.item(index), written: &self.written[index], ..*self }
    }

    pub(super) fn error(&self, problem: impl std::fmt::Display) -> StartError {
        self.source.error(&self.key, problem)
    }

    /// Converts each item of this list with `read`, which also gets the item's section.
    pub(super) fn each<T, U>(
        &self,
        items: Vec<T>,
        read: impl Fn(Self, T) -> Result<U, StartError>,
    ) -> Result<Vec<U>, StartError> {
        items.into_iter().enumerate().map(|(index, item)| read(self.item(index), item)).collect()
    }

    pub(super) fn agent(
        &self,
        name: &str,
        agent: file::Agent,
    ) -> Result<SettingsLayer, StartError> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !is_plain || !(1..=MAX_NAME_SIZE).contains(&name.len()) || name.starts_with('-') {
            let hint = format!("use up to {MAX_NAME_SIZE} ASCII letters, digits, . _ and -");
            return Err(self.error("invalid name for an agent").hint(hint));
        }
        let mut tools = self.field("tools").each(agent.tools, |at, name| match &*name {
            "all" => Ok(name),
            _ => at.subject(&name, Vec::new()).map(|_| name),
        })?;
        if agent.core_tools != Some(false) {
            tools.extend(tools::CORE.map(String::from));
        }
        let skill = |at: Self, name: String| match self.sources.skills.contains_key(&name) {
            true => Ok(name),
            false => Err(at
                .error(format_args!("unknown skill {name:?}"))
                .hint(suggest(&name, self.sources.skills.keys().map(String::as_str)))),
        };
        let key = |at: Self, key: String| keys::validate(&key).map_err(|why| at.error(why));
        Ok(SettingsLayer {
            name: Some(name.into()),
            tools,
            skill_names: agent
                .skills
                .map(|names| self.field("skills").each(names, skill))
                .transpose()?,
            plugin_configs: self.plugin_configs(agent.plugin_configs)?,
            api_keys: self.field("apiKeys").each(agent.api_keys, key)?,
            workspace: self.field("workspaceDir").workspace(agent.workspace_dir)?,
            ..self.shared(agent.sandbox, agent.network, agent.permissions)?
        })
    }

    pub(super) fn plugin_configs(
        &self,
        configs: BTreeMap<String, Map<String, Value>>,
    ) -> Result<Vec<PluginConfig>, StartError> {
        let at = self.field("pluginConfigs");
        configs
            .into_iter()
            .map(|(name, config)| at.field(&name).plugin_config(name, config.into()))
            .collect()
    }

    pub(super) fn workspace(&self, folder: Option<String>) -> Result<WorkspaceSpec, StartError> {
        Ok(match folder.as_deref() {
            None => WorkspaceSpec::CurrentFolder,
            // An empty path would resolve to the config's own folder.
            Some("") => return Err(self.error("it is empty").hint("name a folder, or \"none\"")),
            Some("none") => WorkspaceSpec::None,
            Some(folder) => WorkspaceSpec::Folder(self.source.resolve_path(folder)),
        })
    }

    /// Converts the sections that may appear both in an agent and at the top level.
    pub(super) fn shared(
        &self,
        sandbox: file::Sandbox,
        network: file::Network,
        permissions: Vec<file::Rule>,
    ) -> Result<SettingsLayer, StartError> {
        let rules = self.field("permissions").each(permissions, Self::rule)?;
        let network = self.field("network").network(network)?;
        Ok(SettingsLayer { rules, network, ..self.field("sandbox").sandbox(sandbox)? })
    }

    pub(super) fn tracking(&self, undo: file::Undo) -> Result<Tracking, StartError> {
        let (file, store) = (self.field("maxFileSize"), self.field("maxStoreSize"));
        let bounds = Bounds {
            file: file
                .limit(undo.max_file_size, limits::parse_size)?
                .unwrap_or(Bounds::default().file),
            store: store
                .limit(undo.max_store_size, limits::parse_memory)?
                .unwrap_or(Bounds::default().store),
        };
        Ok(if undo.enabled == Some(false) { Tracking::Off } else { Tracking::On(bounds) })
    }

    /// Resolves the name of a tool, a plugin or an MCP server to the subject of a rule.
    fn subject(&self, name: &str, words: Vec<String>) -> Result<Subject, StartError> {
        if let Some(tool) = tools::find(name) {
            return Ok(Subject::Tool(tool.family));
        }
        let tools: Vec<_> =
            self.sources.library()?.find(name)?.into_iter().map(|(_, tool)| tool.into()).collect();
        if let Some(server) = self.sources.server(name).filter(|_| tools.is_empty()) {
            // `docs search` on a command line is the tool `docs_search`.
            return match &words[..] {
                [] => Ok(Subject::Mcp(plain_name(name))),
                [tool] if server.name == plain_name(name) => {
                    Ok(Subject::Mcp(plain_name(&format!("{name}_{tool}"))))
                }
                _ => Err(self.error("an MCP tool's arguments cannot be matched")),
            };
        }
        if tools.is_empty() {
            return Err(self
                .error(format_args!("unknown tool {name:?}"))
                .hint(suggest(name, self.sources.names()?)));
        }
        let words = words.iter().flat_map(|word| word.split_whitespace()).map(Into::into).collect();
        Ok(Subject::Plugin { tools, words })
    }

    pub(super) fn plugin_config(
        self,
        plugin: String,
        value: Value,
    ) -> Result<PluginConfig, StartError> {
        match self.sources.unknown_plugin_hint(&plugin)? {
            Some(hint) => Err(self.error("unknown plugin").hint(hint)),
            None => Ok(PluginConfig { plugin, key: self.key, value }),
        }
    }

    /// How the user has a Beige plugin run. `None` if the entry has no key for that.
    pub(super) fn hosting(&self, plugin: &file::Plugin) -> Result<Option<Hosting>, StartError> {
        if plugin.sandbox.is_none() && plugin.env.is_empty() && plugin.timeout_seconds.is_none() {
            return Ok(None);
        }
        let mut hosting = Hosting::default();
        if plugin.sandbox.is_some() {
            hosting.sandbox = self.field("sandbox").server_sandbox()?;
        }
        for (name, value) in plugin.env.clone() {
            self.field("env").field(&name).variable(name, value)?;
        }
        hosting.env = plugin.env.clone();
        hosting.secrets = credentials::find(plugin.env.clone(), &self.written["env"].to_string());
        if let Some(seconds) = plugin.timeout_seconds {
            hosting.timeout = Duration::from_secs(seconds.get().into());
        }
        Ok(Some(hosting))
    }

    fn rule(self, rule: file::Rule) -> Result<Rule, StartError> {
        let subject = match (rule.tool, rule.access) {
            (Some(name), None) => {
                self.field("tool").subject(&name, rule.args.clone().unwrap_or_default())?
            }
            (None, Some(access)) => Subject::Access(access),
            _ => {
                let hint = "write { tool: \"exec\", … } or { access: \"write\", … }";
                return Err(self.error("a rule names either a tool or an access").hint(hint));
            }
        };
        if rule.args.is_some() && !matches!(subject, Subject::Plugin { .. } | Subject::Mcp(_)) {
            return Err(self
                .field("args")
                .error("only a plugin's arguments can be matched")
                .hint("a shell has endless spellings"));
        }
        Ok(Rule { subject, decision: rule.action, origin: self.key.to_string() })
    }

    fn sandbox(&self, sandbox: file::Sandbox) -> Result<SettingsLayer, StartError> {
        let runtime = match (sandbox.runtime, sandbox.image) {
            (Some(_), Some(_)) => {
                return Err(self.field("image").error("runtime is given too").hint("keep one"));
            }
            (Some(spec), None) => Some(self.field("runtime").runtime(&spec)?),
            (None, Some(image)) => Some(self.field("image").runtime(&format!("docker:{image}"))?),
            (None, None) => None,
        };
        let template_file =
            sandbox.k8s_pod_template.map(|path| in_home(&self.source.resolve_path(&path)));
        let template = template_file.as_deref().map(|path| {
            read_template(path).map_err(|error| self.field("k8sPodTemplate").error(error))
        });
        let (mounts, env) = (self.field("extraMounts"), self.field("extraEnv"));
        Ok(SettingsLayer {
            runtime,
            draft: match sandbox.draft {
                Some(file::Draft::Name(name)) => {
                    Some(name.parse().map_err(|why| self.field("draft").error(why))?)
                }
                Some(file::Draft::IsOn(true)) => Some(DraftName::Generated),
                _ => None,
            },
            restriction: Restriction::of(sandbox.read_only, sandbox.confine_reads),
            mounts: (sandbox.extra_mounts.iter())
                .map(|(source, place)| mounts.field(source).mount(source, place))
                .collect::<Result<_, _>>()?,
            env: (sandbox.extra_env.into_iter())
                .map(|(name, value)| env.field(&name).variable(name, value))
                .collect::<Result<_, _>>()?,
            env_sources: env.variables_used(),
            hide: sandbox.hide,
            allow_git_config: sandbox.allow_git_config,
            unfreeze: sandbox.unfreeze.into_iter().map(Into::into).collect(),
            limits: Limits {
                memory: self
                    .field("memoryLimit")
                    .limit(sandbox.memory_limit, limits::parse_memory)?,
                cpus: self.field("cpus").limit(sandbox.cpus, limits::parse_cpus)?,
                pids: self.field("pids").limit(sandbox.pids, limits::parse_pids)?,
            },
            user: sandbox.user.filter(|user| !user.is_empty()),
            worker_path: sandbox.worker_path,
            k8s_namespace: sandbox.k8s_namespace,
            allow_root: sandbox.allow_root,
            k8s_pod_template: template.transpose()?,
            key_files: template_file.into_iter().collect(),
            ..SettingsLayer::default()
        })
    }

    fn runtime(&self, spec: &str) -> Result<RuntimeSpec, StartError> {
        let kinds = [
            "sandbox",
            "namespaces",
            "landlock",
            "host",
            "docker:IMAGE",
            "podman:IMAGE",
            "ssh:TARGET",
        ];
        spec.parse().map_err(|why| self.error(why).hint(suggest(spec, kinds)))
    }

    fn mount(&self, source: &str, place: &str) -> Result<MountSpec, StartError> {
        let source: &String = &self.source.typed(&self.key, &source.into())?;
        let hint = "write \"/path/on/host\": \"/path/inside\", with :rw to allow writes";
        let invalid = || self.error("invalid mount").hint(hint);
        let mut mount: MountSpec = format!("{source}:{place}").parse().map_err(|_| invalid())?;
        if !place.starts_with(['/', '~']) {
            return Err(invalid());
        }
        mount.destination.take_if(|place| place == Path::new(source) && place.is_absolute());
        Ok(MountSpec { source: self.source.resolve_path(source), ..mount })
    }

    fn variable(&self, name: String, value: String) -> Result<EnvSpec, StartError> {
        if !EnvSpec::is_valid(&name, &value) {
            return Err(self.error("invalid variable"));
        }
        Ok(EnvSpec { name, value: Some(value) })
    }

    /// The names of the variables that the values of this object refer to.
    fn variables_used(&self) -> Vec<String> {
        let values = self.written.as_object().into_iter().flat_map(|fields| fields.values());
        values.filter_map(Value::as_str).flat_map(variables::names).collect()
    }

    fn limit<T>(
        &self,
        amount: Option<Amount>,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, StartError> {
        amount.map(|amount| parse(&amount.to_string()).map_err(|why| self.error(why))).transpose()
    }
}
