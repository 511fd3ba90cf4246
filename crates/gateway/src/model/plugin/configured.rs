//! A [`ConfiguredTool`] is one plugin tool with one agent's config, already merged and checked. It
//! expands the manifest's templates, and judges each call against the command lists and the policy.

use std::sync::Arc;

use serde_json::Value;

use super::words::{self, Match};
use super::{Hosting, Plugin, ToolSpec};
use crate::base::paths::in_home;
use crate::base::secrets::Secret;
use crate::base::variables;
use crate::model::policy::{Decision, Policy, Verdict};

/// A setting holds a secret if its name ends in one of these.
const SECRET_NAMES: [&str; 5] = ["token", "secret", "password", "apikey", "api_key"];

pub struct ConfiguredTool {
    pub name: String,
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) config: Value,
    pub(crate) allowed: Option<CommandList>,
    pub(crate) denied: CommandList,
    /// Present for a Beige plugin.
    pub(crate) hosting: Option<Hosting>,
}

/// A list of commands, each split into words.
pub(crate) type CommandList = Vec<Vec<String>>;

impl ConfiguredTool {
    pub(crate) fn spec(&self) -> &ToolSpec {
        &self.plugin.tools[&self.name]
    }

    /// Expands `${config.a.b}` and the host's variables, which start-up has checked.
    pub(crate) fn fill(&self, template: &str) -> String {
        variables::expand(template, |name| self.look_up(name)).unwrap_or_default()
    }

    pub(crate) fn look_up(&self, name: &str) -> Option<String> {
        let Some(path) = name.strip_prefix("config.") else { return std::env::var(name).ok() };
        let value = path.split('.').try_fold(&self.config, |value, field| value.get(field))?;
        Some(value.as_str().map_or_else(|| value.to_string(), Into::into))
    }

    pub(crate) fn secrets(&self) -> Vec<Secret> {
        let declared = self.spec().secrets.iter();
        let mut found: Vec<_> =
            declared.map(|(name, secret)| Secret::new(name, self.fill(&secret.value))).collect();
        collect_secrets("", &self.config, &mut found);
        found.extend(self.hosting.iter().flat_map(|hosting| hosting.secrets.clone()));
        found
    }

    /// The SSH key of the git plugin, which must be hidden from the agent.
    pub(crate) fn key_files(&self) -> Option<std::path::PathBuf> {
        let key = self.config["auth"]["sshKey"].as_str().filter(|_| self.is_git())?;
        Some(in_home(key.as_ref()))
    }

    /// One line about this tool, for the exec tool's description.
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

    /// Tells the user where the tool runs and what it can reach, since the agent's runtime does not
    /// confine it.
    pub(crate) fn reach(&self) -> String {
        if let Some(Hosting { sandbox: Some(sandbox), .. }) = &self.hosting {
            return sandbox.reach();
        }
        let hosts =
            self.spec().secrets.values().flat_map(|secret| &secret.hosts).chain(&self.spec().hosts);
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

    pub(crate) fn is_git(&self) -> bool {
        self.spec().run.is_empty()
    }

    pub(crate) fn judge(&self, args: &[String], policy: &Policy) -> Verdict {
        let compare =
            |pattern: &[String]| words::compare(pattern, args, &self.spec().global_options);
        // A pattern of options alone, such as `--help`, must match exactly, or any command could follow
        // it.
        let admits = |pattern: &[String]| match pattern.iter().all(|word| word.starts_with('-')) {
            true => pattern == args,
            false => compare(pattern) == Match::Yes,
        };
        self.judge_by(compare, admits, policy)
    }

    /// Judges a git fetch or push. Its arguments are not known, so every rule for that verb applies.
    /// `has_parent` says that it is part of a call that has already been allowed.
    pub(crate) fn judge_transport(&self, verb: &str, has_parent: bool, policy: &Policy) -> Verdict {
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
