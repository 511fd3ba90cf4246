//! One plugin tool as one agent has it: its config merged and checked.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::manifest::{Plugin, ToolSpec};
use super::words::{self, Match};
use crate::config::{Key, variables};
use crate::error::StartError;
use crate::policy::{Decision, Policy, Verdict};
use crate::secrets::Secret;

/// toolgate's own keys in every plugin's config.
const LISTS: [&str; 3] = ["allowedCommands", "deniedCommands", "denyCommands"];
/// A setting whose name ends so holds a secret.
const SECRET_NAMES: [&str; 5] = ["token", "secret", "password", "apikey", "api_key"];

pub struct ConfiguredTool {
    pub name: String,
    pub(super) plugin: Arc<Plugin>,
    pub(super) config: Value,
    allowed: Option<Commands>,
    denied: Commands,
}

/// Each as its words.
type Commands = Vec<Vec<String>>;

/// What is wrong with a plugin's config, and the way to it.
pub(crate) struct Flaw {
    pub(crate) path: Vec<String>,
    pub(crate) problem: String,
}

/// Objects merge; all else replaces.
fn merge(base: &mut Value, top: &Value) {
    match (base, top) {
        (Value::Object(base), Value::Object(top)) => {
            top.iter()
                .for_each(|(name, value)| merge(base.entry(name).or_insert(Value::Null), value));
        }
        (base, top) => *base = top.clone(),
    }
}

/// Those of [`LISTS`].
fn command_lists(config: &Value) -> Result<[Option<Commands>; 3], Flaw> {
    let [allowed, one, other] = LISTS.map(|name| {
        let listed = Option::<Vec<String>>::deserialize(&config[name]).ok();
        let listed =
            listed.filter(|all| all.iter().flatten().all(|entry| !entry.trim().is_empty()));
        let split = |entry: String| entry.split_whitespace().map(Into::into).collect();
        let problem = "expected a list of commands, such as [\"pr list\"]".into();
        let listed = listed.ok_or(Flaw { path: vec![name.into()], problem });
        listed.map(|all| all.map(|all| all.into_iter().map(split).collect()))
    });
    Ok([allowed?, one?, other?])
}

impl ConfiguredTool {
    /// The outer error is the manifest's fault. The inner one is the user's, in one of the `layers`.
    pub(crate) fn new(
        plugin: &Arc<Plugin>,
        tool: &str,
        layers: &[&Value],
    ) -> Result<Result<Self, Flaw>, StartError> {
        let mut config: Value =
            plugin.source.typed(&Key::default().field("defaultConfig"), &plugin.default_config)?;
        layers.iter().for_each(|layer| merge(&mut config, layer));
        let (allowed, denied) = match command_lists(&config) {
            Ok([allowed, one, other]) => {
                (allowed, one.into_iter().chain(other).flatten().collect())
            }
            Err(flaw) => return Ok(Err(flaw)),
        };
        let lent = Self { name: tool.into(), plugin: plugin.clone(), config, allowed, denied };
        lent.check_templates()?;
        Ok(lent.flaw()?.map_or(Ok(lent), Err))
    }

    fn flaw(&self) -> Result<Option<Flaw>, StartError> {
        let Some(schema) = &self.plugin.config_schema else { return Ok(None) };
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        // A `$ref` must not lead to the host's files.
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let place = "urn:toolgate:config";
        let invalid = |cause| {
            self.plugin
                .source
                .error(&Key::default().field("configSchema"), format_args!("{cause:#}"))
        };
        compiler.add_resource(place, schema.clone()).map_err(invalid)?;
        let compiled = compiler.compile(place, &mut schemas).map_err(invalid)?;
        let mut own = self.config.clone();
        own.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, _| !LISTS.contains(&&**name)));
        let Err(mut error) = schemas.validate(&own, compiled) else {
            return Ok(None);
        };
        while !error.causes.is_empty() {
            error = error.causes.swap_remove(0);
        }
        let mut path: Vec<String> =
            error.instance_location.to_string().split('/').skip(1).map(Into::into).collect();
        if let boon::ErrorKind::AdditionalProperties { got } = &error.kind {
            path.extend(got.first().map(|name| name.to_string()));
        }
        let redactor = crate::secrets::Redactor::new(self.secrets());
        Ok(Some(Flaw { path, problem: redactor.redact(&error.kind.to_string()).into() }))
    }

    fn check_templates(&self) -> Result<(), StartError> {
        let key = Key::default().field("tools").field(&self.name);
        let written = &self.plugin.source.tree["tools"][&self.name];
        self.plugin.source.expand(&key, written, &|name| self.look_up(name)).map(drop)
    }

    pub(super) fn spec(&self) -> &ToolSpec {
        &self.plugin.tools[&self.name]
    }

    /// Expands `${config.a.b}` and the host's variables, which start-up has checked.
    pub(super) fn fill(&self, template: &str) -> String {
        variables::expand(template, |name| self.look_up(name)).unwrap_or_default()
    }

    fn look_up(&self, name: &str) -> Option<String> {
        let Some(path) = name.strip_prefix("config.") else { return std::env::var(name).ok() };
        let value = path.split('.').try_fold(&self.config, |value, field| value.get(field))?;
        Some(value.as_str().map_or_else(|| value.to_string(), Into::into))
    }

    pub(crate) fn secrets(&self) -> Vec<Secret> {
        let declared = self.spec().secrets.iter();
        let mut found: Vec<_> =
            declared.map(|(name, secret)| Secret::new(name, self.fill(&secret.value))).collect();
        collect_secrets("", &self.config, &mut found);
        found
    }

    /// What the agent must not be shown.
    pub(crate) fn key_files(&self) -> Option<std::path::PathBuf> {
        let key = self.config["auth"]["sshKey"].as_str().filter(|_| self.is_git())?;
        Some(crate::plan::in_home(key.as_ref()))
    }

    /// For the exec tool's description.
    pub(crate) fn summary(&self) -> String {
        let description = self.spec().description.as_ref().unwrap_or(&self.plugin.description);
        let page = self.plugin.pages.iter().any(|(path, _)| path == "SKILL.md");
        let page = if page {
            format!(" ($TOOLGATE_TOOLS/packages/{}/SKILL.md)", self.plugin.name)
        } else {
            String::new()
        };
        format!("{}: {:.200}{page}", self.name, description.replace('\n', " "))
    }

    /// Where it runs, and so what the runtime does not bound.
    pub(crate) fn reach(&self) -> String {
        let hosts = self.spec().secrets.values().flat_map(|secret| &secret.hosts);
        let hosts: Vec<_> = hosts.map(|host| self.fill(host)).collect();
        match (self.is_git(), self.spec().jail) {
            (true, _) => "reaches its allowed remotes with your credentials".into(),
            (_, true) => format!(
                "runs in a sandbox of its own, with the workspace and [{}]",
                hosts.join(", ")
            ),
            _ => "runs on this machine, with all your rights".into(),
        }
    }

    pub(super) fn is_git(&self) -> bool {
        self.spec().run.is_empty()
    }

    pub(crate) fn judge(&self, args: &[String], policy: &Policy) -> Verdict {
        let compare =
            |pattern: &[String]| words::compare(pattern, args, &self.spec().global_options);
        // `--help` allows itself, and not whatever may follow it.
        let admits = |pattern: &[String]| match pattern.iter().all(|word| word.starts_with('-')) {
            true => pattern == args,
            false => compare(pattern) == Match::Yes,
        };
        self.judge_by(compare, admits, policy)
    }

    /// For a fetch or push whose arguments are not known, so every rule for that verb holds. With
    /// `has_parent`, a call that includes it has been allowed already.
    pub(super) fn judge_transport(&self, verb: &str, has_parent: bool, policy: &Policy) -> Verdict {
        let covers =
            |pattern: &[String]| pattern.first().map_or(!has_parent, |first| first == verb);
        let compare = |pattern: &[String]| if covers(pattern) { Match::Yes } else { Match::No };
        self.judge_by(compare, |pattern| has_parent || pattern == [verb], policy)
    }

    fn judge_by<'a>(
        &self,
        compare: impl Fn(&[String]) -> Match<'a>,
        admits: impl Fn(&[String]) -> bool,
        policy: &Policy,
    ) -> Verdict {
        let deny = |by: &str, reason| Verdict { decision: Decision::Deny, by: by.into(), reason };
        for pattern in &self.denied {
            match compare(pattern) {
                Match::No => {}
                Match::Yes => {
                    return deny(
                        "deniedCommands",
                        format!("`{}` is in its deniedCommands", pattern.join(" ")),
                    );
                }
                Match::Obscured(option) => return Verdict::obscured("deniedCommands", option),
            }
        }
        if let Some(allowed) =
            self.allowed.as_ref().filter(|all| !all.iter().any(|one| admits(one)))
        {
            let allowed: Vec<_> = allowed.iter().map(|pattern| pattern.join(" ")).collect();
            return deny(
                "allowedCommands",
                format!(
                    "its allowedCommands, which must come before other options, are: {}",
                    allowed.join(", ")
                ),
            );
        }
        policy.decide_plugin(&self.name, compare)
    }
}

fn collect_secrets(name: &str, value: &Value, found: &mut Vec<Secret>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, value)| collect_secrets(name, value, found))
        }
        Value::Array(items) => items.iter().for_each(|item| collect_secrets(name, item, found)),
        Value::String(text)
            if SECRET_NAMES
                .iter()
                .any(|end| name.to_lowercase().trim_end_matches('s').ends_with(end)) =>
        {
            found.push(Secret::new(name, text));
        }
        _ => {}
    }
}

impl fmt::Debug for ConfiguredTool {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.name)
    }
}
