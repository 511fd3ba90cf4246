//! Widens an agent's own runtime while it runs.
//!
//! Hosts and ports are added in place. A mount changes what the planner protects, so the agent gets a new runtime,
//! planned from the wider settings.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolgate_protocol::plan::Access;

use super::Operator;
use crate::admission::call::{AdmittedCall, PendingCall};
use crate::api::agent::Agent;
use crate::base::call_id::CallId;
use crate::base::error::{StartError, ToolError};
use crate::config::projects::Addition;
use crate::model::call::Caller;
use crate::model::network::NetworkSpec;
use crate::model::policy::Verdict;
use crate::model::protections;
use crate::model::record::{CallRecord, Ending, GRANT};
use crate::model::settings::{MountSpec, Settings};
use crate::plan::network::NetworkPlan;
use crate::services::network::publish;

/// Each list takes what the flag of that name does.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Grant {
    /// By default, the agent that a caller gets by naming none.
    pub agent: Option<String>,
    pub allow_net: Vec<String>,
    pub publish: Vec<String>,
    pub host_port: Vec<String>,
    /// Each path starts with / or ~.
    pub mount: Vec<String>,
    /// Also adds it to `projects` in the config, for later runs in this workspace.
    pub save: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Granted {
    /// The grant's own call in the log.
    pub id: CallId,
    pub workspace: String,
    /// Whether the agent has a new runtime, whose temporary folders are empty.
    pub is_new_runtime: bool,
    /// The config, if the grant was saved there.
    pub saved_in: Option<PathBuf>,
}

impl Operator {
    pub fn grant<'a>(
        &'a self,
        caller: &'a Caller,
        grant: Grant,
    ) -> BoxFuture<'a, Result<Granted, ToolError>> {
        Box::pin(async move {
            let name = grant.agent.as_ref().or(self.main_name.as_ref());
            let only = self.agents.first().filter(|_| name.is_none() && self.agents.len() == 1);
            let agent = self.agents.iter().find(|agent| agent.name.as_ref() == name).or(only);
            let agent = agent.ok_or_else(|| {
                ToolError::new("that toolgate has no such agent; name one with --as")
            })?;
            let (network, mounts) = grant.parse()?;

            let (id, workspace) = (CallId::fresh(), agent.workspace().to_owned());
            let mut record = CallRecord::new(
                id,
                caller,
                workspace.clone(),
                GRANT,
                json!({"args": grant.flags()}),
            );
            record.classify(GRANT, GRANT);
            (record.agent, record.runtime) = (agent.name.clone(), Some(agent.runtime().name()));
            let (additions, is_new_runtime) = (grant.additions(&mounts), !mounts.is_empty());
            let widen = async |call: AdmittedCall| {
                widen(agent, &call, network, mounts).await?;
                let saved = grant.save.then(|| self.save(&workspace, &additions)).transpose();
                saved
                    .map_err(|why| ToolError::new(format!("it is granted for this run, but {why}")))
            };
            let effect = |call| async { Ending::paired_with(widen(call).await) };
            let saved_in = PendingCall::new(&self.admission, record)
                .execute(Verdict::by_default(), effect)
                .await??;
            Ok(Granted { id, workspace, is_new_runtime, saved_in })
        })
    }
}

/// Either all is granted, or nothing is.
async fn widen(
    agent: &Agent,
    call: &AdmittedCall,
    network: NetworkSpec,
    mounts: Vec<MountSpec>,
) -> Result<(), ToolError> {
    let mut ports = agent.ports.lock().await;
    let (old, mut settings) = (agent.runtime(), Settings::clone(&agent.granted.lock()));
    let mut new_ports = network.publish.clone();
    new_ports.retain(|port| !settings.network.publish.contains(port));
    let (has_hosts, has_mounts) = (!network.is_closed(), !mounts.is_empty());
    settings.network = settings.network.under(network);
    settings.mounts.extend(mounts);
    protections::check(old.spec(), &settings)?;
    let (wider, bound) = (NetworkPlan::of(&settings.network)?, publish::bind(&new_ports).await?);

    let settings = Arc::new(settings);
    if has_mounts {
        agent.replace_runtime(settings.clone()).await?;
    } else if has_hosts {
        old.widen_network(call, wider).await?;
    }
    for (listener, port) in bound {
        ports.spawn(publish::serve(listener, port, agent.runtime.subscribe()));
    }
    *agent.granted.lock() = settings;
    Ok(())
}

impl Grant {
    /// As it would be typed.
    pub fn flags(&self) -> Vec<String> {
        let lists = [
            ("allow-net", &self.allow_net),
            ("publish", &self.publish),
            ("host-port", &self.host_port),
            ("mount", &self.mount),
        ];
        lists
            .iter()
            .flat_map(|(flag, values)| values.iter().map(move |value| format!("--{flag}={value}")))
            .collect()
    }

    fn parse(&self) -> Result<(NetworkSpec, Vec<MountSpec>), StartError> {
        if self.flags().is_empty() {
            return Err(StartError::new("name a host, a port or a mount to grant"));
        }
        let (publish, host_ports) =
            (parse_each("--publish", &self.publish)?, parse_each("--host-port", &self.host_port)?);
        let mut network = NetworkSpec { publish, host_ports, ..NetworkSpec::default() };
        for text in &self.allow_net {
            network
                .add_allowed(text)
                .map_err(|why| StartError::new(format!("--allow-net {text:.300}: {why}")))?;
        }
        match self.mount.iter().find(|mount| !mount.starts_with(['/', '~'])) {
            Some(mount) => Err(StartError::new(format!(
                "--mount {mount:.300}: the path must start with / or ~"
            ))),
            None => Ok((network, parse_each("--mount", &self.mount)?)),
        }
    }

    fn additions(&self, mounts: &[MountSpec]) -> Vec<Addition> {
        let lists: [(&[&str], _); 3] = [
            (&["network", "allow"], &self.allow_net),
            (&["network", "publish"], &self.publish),
            (&["network", "hostPorts"], &self.host_port),
        ];
        let items = lists.into_iter().flat_map(|(list, values)| {
            values.iter().map(move |value| Addition::Item { list, value: value.trim().into() })
        });
        let field = |MountSpec { source, destination, access }: &MountSpec| {
            let (place, end) = (
                destination.as_ref().unwrap_or(source).display(),
                if *access == Access::Write { ":rw" } else { "" },
            );
            Addition::Field {
                object: &["sandbox", "extraMounts"],
                name: source.display().to_string(),
                value: format!("{place}{end}"),
            }
        };
        items.chain(mounts.iter().map(field)).collect()
    }
}

fn parse_each<T: FromStr<Err = String>>(
    flag: &str,
    values: &[String],
) -> Result<Vec<T>, StartError> {
    values
        .iter()
        .map(|text| {
            text.parse().map_err(|why| StartError::new(format!("{flag} {text:.300}: {why}")))
        })
        .collect()
}
