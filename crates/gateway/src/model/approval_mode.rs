//! How closely a person watches a caller. In toolgate's own chat, what no rule speaks of is asked about.

use super::policy::{Decision, Verdict};

/// From the mildest to the strictest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApprovalMode {
    /// Only a rule asks.
    #[default]
    Rules,
    /// The operator has allowed all that stays inside the runtime.
    OutsideOnly,
    EveryCall,
}

/// How far a call goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EffectScope {
    /// A built-in tool's.
    Inside,
    /// To the host or beyond: a plugin's, an MCP server's, a connection.
    Outside,
    /// No further than the call that led to it, which has been allowed.
    SameAsParent,
}

impl ApprovalMode {
    pub(crate) fn amend(self, verdict: Verdict, scope: EffectScope) -> Verdict {
        match (self, scope) {
            (Self::Rules, _) | (_, EffectScope::SameAsParent) => verdict,
            (Self::OutsideOnly, EffectScope::Inside) if verdict.decision == Decision::Deny => {
                verdict
            }
            (Self::OutsideOnly, EffectScope::Inside) => Verdict {
                decision: Decision::Allow,
                by: ALL_INSIDE.into(),
                reason: "the operator has allowed all that stays inside the runtime".into(),
            },
            _ if verdict.is_by_default() => Verdict {
                decision: Decision::Ask,
                by: CHAT.into(),
                reason: "chat asks unless a rule allows".into(),
            },
            _ => verdict,
        }
    }
}

pub(crate) const CHAT: &str = "chat";
const ALL_INSIDE: &str = "operator (all inside)";
