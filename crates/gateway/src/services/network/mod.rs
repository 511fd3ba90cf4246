//! The proxy through which an isolated runtime reaches the network. It runs in the gateway, and its
//! connections arrive over the worker's pipe.
//!
//! ```text
//! worker ─▶ proxy ─▶ permit ─▶ upstream             a tunnel, never looked into
//!             ├────▶ relay ─▶ permit ─▶ upstream    HTTP, request by request
//!             └────▶ lookup                         DNS, answered from the allow list alone
//! ```
//!
//! The proxy terminates TLS only for a host that has a secret, or a limit on methods or paths.

mod credentials;
mod head;
mod lookup;
mod permit;
mod proxy;
pub(crate) mod publish;
mod relay;
mod reporting;
mod scrubbing;
mod session;
mod tls;
mod turns;
mod upstream;

use toolgate_protocol::network::TRUST_VARIABLES;
use toolgate_protocol::plan::Plan;

use crate::plan::network::LiveNetwork;
use credentials::{Credential, Credentials};
pub(crate) use tls::{client_config, provider as tls_provider, read_roots_meanwhile};

/// The proxy of one runtime.
pub(crate) struct Network {
    pub(super) plan: LiveNetwork,
    credentials: Credentials,
    /// The port that toolgate itself listens on, which commands must not reach.
    own_port: Option<u16>,
}

impl Network {
    /// Fills the placeholders and the trusted certificates into `worker_plan`.
    pub(crate) fn new(live: LiveNetwork, own_port: Option<u16>, worker_plan: &mut Plan) -> Self {
        let plan = live.now();
        let credentials = Credentials::new(&plan.secrets);
        for Credential { secret, placeholder } in
            credentials.all.iter().filter(|it| it.secret.login.is_none())
        {
            worker_plan.env.insert(secret.name.clone(), placeholder.into());
        }
        let lacks_bundle = TRUST_VARIABLES.iter().any(|&name| !worker_plan.env.contains_key(name));
        if let Some(listeners) = worker_plan.listeners.as_mut().filter(|_| !plan.entries.is_empty())
        {
            listeners.trust = lacks_bundle.then(|| tls::bundle(plan.inspects_any())).flatten();
            listeners.java_trust = plan.inspects_any().then(|| tls::java_key_store().into());
        }
        Self { plan: live, credentials, own_port }
    }
}
