//! Turns each kind of request into a [`PendingCall`], and executes it.
//!
//! Each module here does the same four things: it finds the agent and the runtime, fills in the record, asks
//! the agent's policy for a verdict, and passes the effect to [`PendingCall::execute`].

pub(crate) mod executions;
mod mcp;
mod sandboxes;
mod tools;
pub(crate) mod transfers;

use std::sync::Arc;

use serde_json::Value;

use super::agent::Agent;
use super::gateway::Gateway;
use super::sandboxes::Owner;
use crate::admission::call::PendingCall;
use crate::base::call_id::CallId;
use crate::model::call::{Call, Caller, Place, Refusal};
use crate::model::record::CallRecord;
use crate::runtime::Runtime;

impl Gateway {
    /// Its record names no agent yet.
    pub(super) fn pending_call(
        &self,
        id: CallId,
        caller: &Caller,
        tool: &str,
        params: Value,
    ) -> PendingCall {
        PendingCall::new(
            &self.admission,
            CallRecord::new(id, caller, self.workspace.clone(), tool, params),
        )
    }

    /// Finds the agent that `caller` acts as, and notes it in `record`.
    fn assign_agent(&self, caller: &Caller, record: &mut CallRecord) -> Result<&Agent, Refusal> {
        let agent = self.agent(caller)?;
        (record.agent, record.workspace) = (agent.name.clone(), agent.workspace.clone());
        Ok(agent)
    }

    fn locate(
        &self,
        agent: &Agent,
        caller: &Caller,
        place: &Place,
    ) -> Result<Arc<Runtime>, Refusal> {
        match place {
            Place::Default => Ok(agent.runtime()),
            Place::Attached(spec) => agent.attach(spec),
            Place::Sandbox(id) => {
                Ok(self.sandboxes.get(&Owner::new(caller, agent), id)?.runtime.clone())
            }
        }
    }

    /// If `call` is for a sandbox that has persisted, opens that sandbox, so that [`Self::explain`] can find it.
    pub async fn open_place(&self, call: &Call) -> Result<(), Refusal> {
        match (&call.place, self.owner(&call.caller)) {
            (Place::Sandbox(id), Ok(owner)) => {
                Box::pin(self.sandboxes.open(&owner, id)).await.map(drop)
            }
            _ => Ok(()),
        }
    }
}
