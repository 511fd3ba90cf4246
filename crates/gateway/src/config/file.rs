//! The config as it is written. These doc comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::profiles::Profile;
use crate::model::limits::Amount;
use crate::model::llm::Api;
use crate::model::mcp::OAuth;
use crate::model::policy::Decision;
use crate::model::tools::Access;

/// toolgate's config. In any string value, ${VAR} and ${VAR:-default} are expanded at start.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[schemars(title = "toolgate config")]
pub(super) struct File {
    /// For editors; toolgate ignores it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// Named agents, for --as, x-agent and their own keys.
    pub(super) agents: BTreeMap<String, Agent>,
    /// By folder, such as "~/code/app": settings for the workspaces at or beneath it.
    #[serde(rename = "projects")]
    _projects: BTreeMap<String, Project>,
    /// By name: clients for `toolgate launch`. claude, codex, gemini, opencode and aider are bundled.
    #[serde(rename = "profiles")]
    _profiles: BTreeMap<String, Profile>,
    pub(super) llm: Llm,
    /// For chat, unless an agent or a flag names another.
    pub(super) model: Option<Model>,
    /// By name. git, gh and wrangler are bundled. An agent gets one by listing it in its tools.
    pub(super) plugins: BTreeMap<String, Plugin>,
    /// By name. An agent gets one by listing it in its tools.
    pub(super) mcp_servers: BTreeMap<String, McpServer>,
    /// By name. An agent gets all of them, unless it has a list of its own.
    pub(super) skills: BTreeMap<String, Skill>,
    /// For every agent.
    pub(super) sandbox: Sandbox,
    /// For every agent.
    pub(super) network: Network,
    /// For every agent. Of the rules that match a call, the strictest wins.
    pub(super) permissions: Vec<Rule>,
    pub(super) approvals: Approvals,
    pub(super) journal: Journal,
    pub(super) undo: Undo,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Agent {
    /// Needed only for chat.
    pub(super) model: Option<Model>,
    /// Names of tools, plugins or MCP servers, or "all", on top of the core tools.
    pub(super) tools: Vec<String>,
    /// Names from the top-level skills. All of them by default.
    pub(super) skills: Option<Vec<String>>,
    /// By plugin, on top of its config. Objects merge; all else replaces.
    pub(super) plugin_configs: BTreeMap<String, Map<String, Value>>,
    /// false drops read, write, patch and exec.
    pub(super) core_tools: Option<bool>,
    /// Such a key acts as this agent only, and only such a key does.
    pub(super) api_keys: Vec<String>,
    /// The folder to work in, or "none". The current one by default.
    pub(super) workspace_dir: Option<String>,
    /// On top of the top-level sandbox.
    pub(super) sandbox: Sandbox,
    /// On top of the top-level network.
    pub(super) network: Network,
    /// On top of the top-level rules.
    pub(super) permissions: Vec<Rule>,
}

/// On top of the top level, and under an agent's own settings.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Project {
    pub(super) sandbox: Sandbox,
    pub(super) network: Network,
    pub(super) permissions: Vec<Rule>,
    /// By plugin, on top of its config.
    pub(super) plugin_configs: BTreeMap<String, Map<String, Value>>,
    /// What is never asked about, as if the operator had answered "always". It lifts no denial, and does not hold
    /// under `--unsecure`.
    pub(super) always_allow: Vec<String>,
    /// What the chat no longer asks about of its own accord. A rule that asks still does.
    pub(super) always_allow_in_chat: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Sandbox {
    /// As --tools-runtime: sandbox, landlock, host, docker:IMAGE, ssh:TARGET and so on.
    pub(super) runtime: Option<String>,
    /// Short for runtime: "docker:IMAGE".
    pub(super) image: Option<String>,
    /// As --draft: true for a new draft at each start, or a draft's name.
    pub(super) draft: Option<Draft>,
    /// As --read-only: no writes and no new processes.
    pub(super) read_only: bool,
    /// As --confine-reads: read-only, and reads reach only the workspace and mounts.
    pub(super) confine_reads: bool,
    /// From a path on the host to its place inside, which ends in :rw if it may be written.
    pub(super) extra_mounts: BTreeMap<String, String>,
    /// Variables to set inside.
    pub(super) extra_env: BTreeMap<String, String>,
    /// Globs for files and folders to make unreadable.
    pub(super) hide: Vec<String>,
    /// As --allow-git-config.
    pub(super) allow_git_config: Option<bool>,
    /// As --unfreeze: paths in the workspace that are read-only by default, and that the agent may write.
    pub(super) unfreeze: Vec<String>,
    /// The most memory, such as "512m" or "2g".
    pub(super) memory_limit: Option<Amount>,
    /// The most CPU time, in cores.
    pub(super) cpus: Option<Amount>,
    /// The most processes and threads.
    pub(super) pids: Option<Amount>,
    /// A container's USER[:GROUP].
    pub(super) user: Option<String>,
    /// As --worker-path.
    pub(super) worker_path: Option<String>,
    /// The namespace for pods.
    pub(super) k8s_namespace: Option<String>,
    /// Lets a separate sandbox in a container or a pod ask for `root`.
    pub(super) allow_root: Option<bool>,
    /// A file with a Pod to base ours on.
    pub(super) k8s_pod_template: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Network {
    /// What commands may reach.
    #[schemars(with = "Vec<Allowed>")]
    pub(super) allow: Vec<IgnoredAny>,
    /// By the name of the variable that holds the placeholder.
    pub(super) secrets: BTreeMap<String, Secret>,
    /// Ports inside to put on the host's loopback: PORT or "HOST_PORT:PORT".
    pub(super) publish: Vec<Amount>,
    /// Ports of the host's loopback to put inside.
    pub(super) host_ports: Vec<Amount>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "true, false or a name in quotes")]
pub(super) enum Draft {
    IsOn(bool),
    Name(String),
}

/// For the schema alone: each form is read by itself, so that an error can say what is wrong in it.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code)]
enum Allowed {
    /// HOST[:PORT], *.DOMAIN[:PORT], all, or a preset such as @pypi.
    Host(String),
    Limited(Limited),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Plugin {
    /// Its folder, unless it is bundled or installed.
    pub(super) path: Option<String>,
    /// On top of its defaults. Every plugin takes allowedCommands and deniedCommands.
    pub(super) config: Map<String, Value>,
    /// For a Beige plugin: what its own sandbox may reach. false runs it on this machine, with your rights.
    #[schemars(with = "Option<SandboxOrSwitch>")]
    pub(super) sandbox: Option<IgnoredAny>,
    /// For a Beige plugin: its variables.
    pub(super) env: BTreeMap<String, String>,
    /// For a Beige plugin: the time limit for each call. 300 by default.
    #[serde(rename = "timeoutSeconds")]
    pub(super) timeout_seconds: Option<NonZeroU32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with a path")]
pub(super) struct Skill {
    /// A folder with a SKILL.md or a skill.json, or a folder of such folders.
    pub(super) path: String,
}

/// For the schema alone, as `Allowed` is.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code)]
enum SandboxOrSwitch {
    IsOn(bool),
    Grants(ServerSandbox),
}

/// What an MCP server or a Beige plugin may reach from a sandbox of its own. Nothing by default.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "true, false or an object"
)]
pub(super) struct ServerSandbox {
    /// Its access to the agent's workspace.
    pub(super) workspace: Option<WorkspaceAccess>,
    /// Other files and folders, each as PATH[:DEST][:rw].
    pub(super) mounts: Vec<String>,
    /// The hosts that it may reach.
    #[schemars(with = "Vec<Allowed>")]
    pub(super) allow: Vec<IgnoredAny>,
    /// By the name of the variable that holds the placeholder.
    pub(super) secrets: BTreeMap<String, Secret>,
    /// Ports of the host's loopback to put inside.
    pub(super) host_ports: Vec<Amount>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum WorkspaceAccess {
    Read,
    Write,
}

/// Has a command, or a url.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct McpServer {
    /// A program that speaks MCP on stdio. Without a sandbox, it runs with your rights.
    pub(super) command: Option<String>,
    pub(super) args: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    /// A file of more variables, as NAME=VALUE.
    #[serde(rename = "envFile")]
    pub(super) env_file: Option<String>,
    /// true runs the command in a sandbox of its own. An object also says what that sandbox may reach.
    #[schemars(with = "Option<SandboxOrSwitch>")]
    pub(super) sandbox: Option<IgnoredAny>,
    /// An empty folder of its own by default.
    pub(super) cwd: Option<String>,
    /// Its Streamable HTTP address.
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    pub(super) url: Option<String>,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) oauth: Option<OAuth>,
    /// For its start, and for each call. 60000 by default.
    pub(super) timeout_ms: Option<u32>,
    /// The same, as other programs write it: in seconds up to 3600, and in milliseconds above that.
    pub(super) timeout: Option<f64>,
    /// Offers it only as a command, so that its schemas cost no context.
    #[serde(rename = "commandOnly", alias = "command_only")]
    pub(super) command_only: bool,
    pub(super) disabled: bool,
    /// As other programs write it; command or url decides.
    #[serde(alias = "transportType")]
    pub(super) r#type: Option<String>,
    /// Other programs' settings that loosen nothing when ignored.
    #[serde(rename = "description")]
    #[schemars(skip)]
    _description: Option<IgnoredAny>,
    #[serde(rename = "autoApprove")]
    #[schemars(skip)]
    _auto_approve: Option<IgnoredAny>,
    #[serde(rename = "alwaysAllow")]
    #[schemars(skip)]
    _always_allow: Option<IgnoredAny>,
    #[serde(rename = "trust")]
    #[schemars(skip)]
    _trust: Option<IgnoredAny>,
    #[serde(rename = "dev")]
    #[schemars(skip)]
    _dev: Option<IgnoredAny>,
    #[serde(rename = "gallery")]
    #[schemars(skip)]
    _gallery: Option<IgnoredAny>,
    #[serde(rename = "version")]
    #[schemars(skip)]
    _version: Option<IgnoredAny>,
}

/// A host, for some requests only.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a host in quotes, or an object")]
pub(super) struct Limited {
    /// HOST[:PORT], *.DOMAIN[:PORT] or all.
    pub(super) host: String,
    /// Such as "GET". Any by default.
    pub(super) methods: Option<Vec<String>>,
    /// Each with all beneath it; * stands for part of one segment. Any by default.
    pub(super) paths: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Secret {
    /// Usually "${NAME}".
    pub(super) value: String,
    /// The only hosts that get it, as HOST[:PORT] or *.DOMAIN[:PORT].
    pub(super) hosts: Vec<String>,
}

/// Names a tool or an access.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rule {
    /// Covers both forms of a tool, such as write and write_file.
    pub(super) tool: Option<String>,
    /// Covers every tool of this kind. Denying write also makes the workspace read-only for
    /// commands.
    pub(super) access: Option<Access>,
    /// For a plugin: its leading words, such as ["push"].
    pub(super) args: Option<Vec<String>>,
    pub(super) action: Decision,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Approvals {
    /// How long a call waits for an answer before it is denied. 300 by default.
    pub(super) timeout_seconds: Option<f64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Journal {
    /// How long calls are kept; 0 is for ever. 90 by default.
    pub(super) retention_days: Option<f64>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Undo {
    /// false is as --no-undo.
    pub(super) enabled: Option<bool>,
    /// A larger file gets no copy. "256m" by default.
    pub(super) max_file_size: Option<Amount>,
    /// For the copies of all workspaces; each may take a quarter. "8g" by default.
    pub(super) max_store_size: Option<Amount>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Llm {
    /// By name. openai and anthropic need no entry, only their usual key variable.
    pub(super) providers: BTreeMap<String, Provider>,
    /// How often the model is asked for one message of yours. 50 by default.
    pub(super) max_turns: Option<NonZeroU32>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Provider {
    /// Such as "http://127.0.0.1:11434/v1".
    pub(super) base_url: Option<String>,
    /// openai-completions by default.
    pub(super) api: Option<Api>,
    pub(super) api_key: Option<String>,
    /// Sent with every request.
    pub(super) headers: BTreeMap<String, String>,
    /// For the picker, in place of what the provider lists.
    pub(super) models: Vec<String>,
    /// The most that one answer may have.
    pub(super) max_tokens: Option<NonZeroU32>,
    /// The size of the model's context, where toolgate cannot find it out.
    pub(super) context_tokens: Option<NonZeroU32>,
    /// Fields for every request, such as temperature or thinking. null removes one.
    pub(super) extra_body: Map<String, Value>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "an object with provider and model")]
pub(super) struct Model {
    pub(super) provider: String,
    pub(super) model: String,
}
