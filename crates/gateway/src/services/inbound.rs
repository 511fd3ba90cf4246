//! Gives each runtime its own proxy and plugin host, and routes the runtime's inbound streams to them.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use toolgate_protocol::network::Listener;

use super::mcp::Server;
use super::network::Network;
use super::plugins::PluginHost;
use crate::base::state::State;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::Settings;
use crate::plan::Planned;
use crate::runtime::{Inbound, InboundHandler, RuntimeFactory};

struct Services {
    network: Option<Arc<Network>>,
    plugins: Option<PluginHost>,
}

/// Makes the runtimes of one agent. They share its MCP `servers`, and none may reach toolgate's `own_port`.
pub(crate) fn runtime_factory(
    state: Arc<State>,
    own_port: Option<u16>,
    servers: Vec<Arc<Server>>,
) -> RuntimeFactory {
    let make_handler = move |factory: &RuntimeFactory,
                             spec: &RuntimeSpec,
                             settings: &Arc<Settings>,
                             planned: &mut Planned| {
        let network = planned
            .network
            .clone()
            .map(|network| Network::new(network, own_port, &mut planned.plan).into());
        let has_plugins = planned.plan.tools_folder.is_some();
        let plugins = has_plugins
            .then(|| PluginHost::new(factory, spec, settings, planned, &servers))
            .transpose()?;
        Ok(Arc::new(Services { network, plugins }) as Arc<dyn InboundHandler>)
    };
    RuntimeFactory::new(state, Arc::new(make_handler))
}

impl InboundHandler for Services {
    fn serve(self: Arc<Self>, inbound: Inbound) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            match (&inbound.listener, &self.plugins, &self.network) {
                (Listener::Tools, Some(plugins), _) => plugins.serve(inbound).await,
                (_, _, Some(network)) => tokio::select! {
                    _ = network.clone().serve(inbound) => {}
                    () = network.plan.narrowed() => {}
                },
                _ => {}
            }
        })
    }

    fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(plugins) = &self.plugins {
                plugins.stop().await;
            }
        })
    }

    fn pages(&self) -> Vec<(String, String)> {
        self.plugins.as_ref().map(PluginHost::mcp_pages).unwrap_or_default()
    }

    fn pages_version(&self) -> u64 {
        self.plugins.as_ref().map_or(0, PluginHost::mcp_pages_version)
    }
}
