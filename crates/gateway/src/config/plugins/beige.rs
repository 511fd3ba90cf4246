//! Reads the manifest of a plugin that was written for Beige, and finds out whether toolgate can host that plugin.
//!
//! Such a plugin is a `plugin.json` and an `index.ts`. toolgate hosts its tools, but has no counterpart to Beige's
//! channels, hooks, sessions or model calls.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::base::error::StartError;
use crate::config::source::Source;
use crate::config::syntax::Key;
use crate::model::plugin::{ToolSpec, is_name};
use crate::model::tools;

const ENTRY: &str = "index.ts";
const MAX_SOURCE_SIZE: u64 = 4 << 20;

/// The members of Beige's plugin context that the Node program provides. The others all belong to Beige's gateway.
const PROVIDED: [&str; 5] = ["log", "dataDir", "config", "agentNames", "getRegisteredTools"];
/// Words by which the names of those others are known.
const GATEWAY_WORDS: [&str; 5] = ["session", "prompt", "model", "getchannel", "invoketool"];

/// Beige ignores keys that it does not know, and so does this. Beige also never applies `defaultConfig` or
/// `configSchema`: its installer only copies the first into the user's config, as a form to fill in.
#[derive(Deserialize)]
pub(super) struct BeigeManifest {
    pub(super) name: String,
    #[serde(default)]
    pub(super) description: String,
    #[serde(default)]
    commands: Vec<String>,
    #[serde(default)]
    provides: Provides,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Provides {
    tools: Option<Vec<String>>,
    channel: bool,
    hooks: Vec<String>,
}

pub(super) fn is_beige(folder: &Path, manifest: &Value) -> bool {
    manifest.get("tools").is_none() && folder.join(ENTRY).is_file()
}

impl BeigeManifest {
    pub(super) fn parse(source: &Source) -> Result<Self, StartError> {
        source.as_written(&Key::default(), source.tree.clone())
    }

    /// In Beige a tool is named `PLUGIN` or `PLUGIN.TOOL`, so a plugin's `alias` renames its tools too.
    pub(super) fn tools(
        &self,
        alias: &str,
        source: &Source,
    ) -> Result<BTreeMap<String, ToolSpec>, StartError> {
        let tool = |registered_name: String| {
            let name = match registered_name.strip_prefix(&self.name) {
                Some(rest) if rest.is_empty() || rest.starts_with('.') => format!("{alias}{rest}"),
                _ => registered_name.clone(),
            };
            if !name.split('.').all(is_name) || tools::is_reserved(&name) {
                let key = Key::default().field("provides").field("tools");
                return Err(
                    source.error(&key, format_args!("{name:.100?} cannot be a tool's name"))
                );
            }
            Ok((
                name,
                ToolSpec { run: vec!["node".into()], registered_name, ..ToolSpec::default() },
            ))
        };
        let names = self.provides.tools.clone().unwrap_or_else(|| vec![self.name.clone()]);
        names.into_iter().map(tool).collect()
    }

    /// A page for the agent, for a plugin that has no `SKILL.md`.
    pub(super) fn page(&self, alias: &str) -> String {
        let usage: String =
            self.commands.iter().map(|line| format!("    {alias} {line}\n")).collect();
        format!("# {alias}\n\n{}\n\n{usage}", self.description)
    }

    /// Why the plugin in `folder` cannot run, if it cannot.
    pub(super) fn obstacle(&self, folder: &Path) -> Option<String> {
        if self.provides.channel {
            return Some("it is a channel, through which people talk to Beige's agents".into());
        }
        if !self.provides.hooks.is_empty() {
            return Some(format!(
                "it needs Beige's hooks ({:.200})",
                self.provides.hooks.join(", ")
            ));
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let sources = entries
            .filter(|entry| {
                entry
                    .metadata()
                    .is_ok_and(|found| found.is_file() && found.len() <= MAX_SOURCE_SIZE)
            })
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|ending| ending == "ts"))
            .filter(|path| !path.to_string_lossy().ends_with(".test.ts"));
        let used = sources.flat_map(fs::read_to_string).flat_map(|code| gateway_calls(&code));
        let used = Vec::from_iter(BTreeSet::from_iter(used).into_iter().take(5));
        (!used.is_empty())
            .then(|| format!("it needs Beige's session API (ctx.{})", used.join(", ctx.")))
    }
}

/// The calls of Beige's gateway in some code, by the usual name of the context. A call that this misses fails
/// when it is made, with the same explanation.
fn gateway_calls(code: &str) -> Vec<String> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "_$".contains(c);
    let lines = code
        .lines()
        .filter(|line| !["//", "/*", "*"].iter().any(|start| line.trim_start().starts_with(start)));
    let uses = lines.flat_map(|line| {
        line.match_indices("ctx.")
            .filter(|(at, _)| !line[..*at].ends_with(is_in_name))
            .map(|(at, found)| &line[at + found.len()..])
    });
    let called = uses.filter_map(|rest| {
        rest.split_once(|c| !is_in_name(c)).filter(|(name, _)| rest[name.len()..].starts_with('('))
    });
    let is_gateways = |name: &&str| {
        !PROVIDED.contains(name)
            && GATEWAY_WORDS.iter().any(|word| name.to_lowercase().contains(word))
    };
    called.map(|(name, _)| name).filter(is_gateways).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::gateway_calls;

    #[test]
    fn only_calls_of_the_gateway_count() {
        let code = "// ctx.prompt(a)\n * ctx.prompt(b)\nctx.log.info(ctx.dataDir); myctx.prompt(c); ctx.session.x;\n\
                    await ctx.llmPrompt(d); é.ctx.listSessions(";
        assert_eq!(gateway_calls(code), ["llmPrompt", "listSessions"]);
    }
}
