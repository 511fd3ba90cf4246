//! Starts a gateway with no agents, for the commands that only review or change one workspace.

use toolgate_gateway::config::SettingsLayer;
use toolgate_gateway::drafts::Drafts;
use toolgate_gateway::journal::Log;
use toolgate_gateway::{Caller, Gateway, GatewayConfig, StartError, WorkspaceSpec};

/// This gateway has no tools, so starting it starts no runtime.
pub(crate) async fn gateway(workspace: &str) -> Result<Gateway, StartError> {
    let folder = WorkspaceSpec::Folder(workspace.into());
    let mut config =
        GatewayConfig::from(SettingsLayer { workspace: folder, ..SettingsLayer::default() });
    config.retention = Log::open()?.retention(workspace)?;
    Gateway::start(&config).await
}

pub(crate) async fn drafts(workspace: &str) -> Result<Drafts, StartError> {
    Ok(gateway(workspace).await?.drafts(Caller::user()))
}
