//! Permission rules, which decide whether a call may run. The runtime limits what the call can then
//! touch.
//!
//! A [`Policy`] holds one agent's rules. Each [`Rule`] gives a [`Decision`] for a [`Subject`]. The
//! strictest rule that matches a call wins, and the [`Verdict`] names that rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toolgate_protocol::plan::Restriction;

use super::mcp::{Catalog, EnabledServer, RemoteTool};
use super::plugin::words::Match;
use super::protections::Gap;
use super::tools::{Access, Tool};

const DEFAULT: &str = "default";

/// From the mildest to the strictest.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
    strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Decision {
    Allow,
    Ask,
    Deny,
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub(crate) subject: Subject,
    pub(crate) decision: Decision,
    /// The rule's key in the config, such as `permissions[0]`.
    pub(crate) origin: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Subject {
    /// By [`Tool::family`].
    Tool(&'static str),
    Access(Access),
    /// An MCP server, or one of its tools by its full name.
    Mcp(String),
    /// These plugin tools, where their arguments start with `words`.
    Plugin {
        tools: Vec<String>,
        words: Vec<String>,
    },
}

#[derive(Clone, Default)]
pub(crate) struct Policy {
    rules: Vec<Rule>,
    restriction: Restriction,
}

#[derive(Clone)]
pub(crate) struct Verdict {
    pub(crate) decision: Decision,
    /// The rule or flag, for the log.
    pub(crate) by: String,
    pub(crate) reason: String,
}

impl Verdict {
    pub(crate) fn new(decision: Decision, by: &str, reason: impl Into<String>) -> Self {
        Self { decision, by: by.into(), reason: reason.into() }
    }

    pub(crate) fn obscured(by: &str, option: &str) -> Self {
        let reason = format!(
            "{by} cannot be judged past the unknown option {option:.100}; put it after the command"
        );
        Self { decision: Decision::Deny, by: by.into(), reason }
    }

    pub(crate) fn by_default() -> Self {
        let reason = "no rule matches".into();
        Self { decision: Decision::Allow, by: DEFAULT.into(), reason }
    }

    pub(crate) fn is_by_default(&self) -> bool {
        self.by == DEFAULT
    }
}

impl Rule {
    fn covers(&self, family: &'static str, access: Access) -> bool {
        // `process` runs commands too, so a rule for `exec` must also cover it.
        [Subject::Tool(family), Subject::Access(access)].contains(&self.subject)
            || (self.subject == Subject::Tool("exec") && access == Access::Execute)
    }

    fn forbids_writes(&self) -> bool {
        self.subject == Subject::Access(Access::Write) && self.decision == Decision::Deny
    }
}

impl Policy {
    pub(crate) fn new(rules: Vec<Rule>, restriction: Restriction) -> Self {
        Self { rules, restriction }
    }

    pub(crate) fn allows_everything(&self) -> bool {
        self.rules.is_empty() && self.restriction == Restriction::None
    }

    /// Whether a rule denies writes while commands can run, so that the runtime must stop their writes.
    pub(crate) fn must_block_command_writes(&self, tools: &[&Tool]) -> bool {
        let runs_commands = |tool: &&Tool| {
            tool.access == Access::Execute
                && self.decide(tool.family, tool.access).decision != Decision::Deny
        };
        self.rules.iter().any(Rule::forbids_writes) && tools.iter().any(runs_commands)
    }

    pub(crate) fn decide(&self, family: &'static str, access: Access) -> Verdict {
        // The kernel would refuse such a call too, but a denial here can give the reason.
        if let Some(flag) = self.restriction.flag().filter(|_| access != Access::Read) {
            let reason = format!(
                "toolgate is read-only ({flag}), so nothing can be written and no command can run"
            );
            return Verdict { decision: Decision::Deny, by: flag.into(), reason };
        }
        Self::strictest(self.rules.iter().filter(|rule| rule.covers(family, access)))
    }

    pub(crate) fn decide_mcp(&self, server: &str, tool: &RemoteTool) -> Verdict {
        self.decide_on_server(server, &tool.full_name, tool.access())
    }

    /// Resources and prompts count as one tool each, which only reads.
    pub(crate) fn decide_catalog(&self, server: &str, catalog: Catalog) -> Verdict {
        self.decide_on_server(server, &format!("{server}_{}", catalog.word()), Access::Read)
    }

    fn decide_on_server(&self, server: &str, tool: &str, access: Access) -> Verdict {
        Self::strictest(self.rules.iter().filter(|rule| match &rule.subject {
            Subject::Mcp(name) => name == server || name == tool,
            other => *other == Subject::Access(access),
        }))
    }

    /// A warning for each rule that names a tool of `server` that is not in `listed`.
    pub(crate) fn unmatched_rules(
        &self,
        server: &EnabledServer,
        listed: &[RemoteTool],
    ) -> Vec<String> {
        let unmatched = |rule: &Rule| {
            let Subject::Mcp(name) = &rule.subject else { return None };
            let is_catalog = [Catalog::Resources, Catalog::Prompts]
                .iter()
                .any(|catalog| *name == format!("{}_{}", server.spec.name, catalog.word()));
            let is_missing = server.claims(name)
                && !is_catalog
                && listed.iter().all(|tool| tool.full_name != *name);
            is_missing.then(|| {
                format!(
                    "the rule {} names {name}, which the MCP server {} does not list",
                    rule.origin, server.spec.name
                )
            })
        };
        self.rules.iter().filter_map(unmatched).collect()
    }

    /// `compare` tells whether the call's arguments start with some words.
    pub(crate) fn decide_plugin<'a>(
        &self,
        tool: &str,
        compare: impl Fn(&[String]) -> Match<'a>,
    ) -> Verdict {
        let mut matching = Vec::new();
        for rule in &self.rules {
            let Subject::Plugin { tools, words } = &rule.subject else { continue };
            match compare(words) {
                _ if !tools.iter().any(|own| own == tool) => {}
                Match::Yes => matching.push(rule),
                Match::No => {}
                Match::Obscured(option) => {
                    return Verdict::obscured(&format!("rule {}", rule.origin), option);
                }
            }
        }
        Self::strictest(matching.into_iter())
    }

    fn strictest<'a>(matching: impl Iterator<Item = &'a Rule>) -> Verdict {
        let Some(Rule { subject, decision, origin }) = matching.max_by_key(|rule| rule.decision)
        else {
            return Verdict::by_default();
        };
        let what = match subject {
            Subject::Tool(family) => format!("the tool {family}"),
            Subject::Mcp(name) => name.clone(),
            Subject::Access(access) => format!("{access} access"),
            Subject::Plugin { tools, words } => {
                format!("`{}`", [&[tools.join("|")], &words[..]].concat().join(" "))
            }
        };
        let reason = format!("the rule {origin} says {decision} to {what}");
        Verdict { decision: *decision, by: format!("rule {origin}"), reason }
    }

    /// Describes each rule that a shell command could bypass, since no rule inspects a command's text.
    pub(crate) fn bypassable_rules(&self, tools: &[&Tool]) -> Vec<Gap> {
        let commands = tools.iter().filter(|tool| tool.access == Access::Execute);
        let least_strict =
            commands.map(|tool| self.decide(tool.family, tool.access).decision).min();
        let gap = |rule: &Rule| {
            let access = match rule.subject {
                Subject::Access(access) => access,
                Subject::Tool(family) => super::tools::find(family)?.access,
                Subject::Plugin { .. } | Subject::Mcp(_) => return None,
            };
            let past = |how: String| Gap {
                protection: format!("the rule {} ({how})", rule.origin),
                ability: format!("get past the rule {}, since {how}", rule.origin),
            };
            if access == Access::Execute {
                return (rule.decision > least_strict?)
                    .then(|| past("exec can run the same commands".into()));
            }
            let is_closed = access == Access::Write && self.rules.iter().any(Rule::forbids_writes);
            (rule.decision > least_strict? && !is_closed)
                .then(|| past(format!("commands can still {access}")))
        };
        self.rules.iter().filter_map(gap).collect()
    }
}
