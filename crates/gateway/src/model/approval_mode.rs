//! Decides which calls need the operator's approval, beyond what the rules say.
//!
//! A caller's [`ApprovalMode`] amends the policy's verdict according to the call's [`EffectScope`]. For
//! example, toolgate's own chat asks about a call that no rule matches.

use super::policy::{Decision, Verdict};

/// From the mildest to the strictest.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApprovalMode {
    /// The operator is asked only if a rule says so.
    #[default]
    Rules,
    /// The operator has allowed all that stays inside the runtime.
    OutsideOnly,
    EveryCall,
}

/// How far a call's effects can reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EffectScope {
    /// They stay inside the runtime, as those of a built-in tool do.
    Inside,
    /// They reach the host or beyond, as those of a plugin, an MCP server or a connection do.
    Outside,
    /// They reach no further than those of the parent call, which has been allowed.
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
