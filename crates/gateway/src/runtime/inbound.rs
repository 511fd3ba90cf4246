//! Accepts the streams that a worker opens: connections to the proxy, and plugin calls.
//!
//! This layer only bounds their number and reads their first message. Each then becomes an [`Inbound`] for
//! the runtime's [`InboundHandler`].

use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use toolgate_protocol::network::{Accepted, Listener, MAX_CONNECTIONS};
use toolgate_protocol::pipe::{Incoming, Stream, Tunnel};

use super::Runtime;
use super::dialer::Dialer;
use crate::admission::commands::Commands;
use crate::base::call_id::CallId;

const MAX_OPENING_SIZE: usize = 1 << 10;
/// The worker limits its own streams, but is not trusted to. The margin is for streams that are still
/// closing.
const MAX_STREAMS: usize = 3 * MAX_CONNECTIONS;

/// What the gateway offers to a runtime's commands.
pub(crate) trait InboundHandler: Send + Sync {
    /// The future is dropped when the worker goes.
    fn serve(self: Arc<Self>, inbound: Inbound) -> BoxFuture<'static, ()>;

    /// Ends the programs that the handler keeps between calls.
    fn stop(&self) -> BoxFuture<'_, ()>;

    /// The pages of the tools folder that can change while the runtime lasts, by their paths.
    fn pages(&self) -> Vec<(String, String)>;

    /// Changes whenever [`Self::pages`] do. Zero means that there are none.
    fn pages_version(&self) -> u64;
}

/// One connection from inside a runtime.
pub(crate) struct Inbound {
    pub(crate) tunnel: Tunnel,
    pub(crate) listener: Listener,
    /// The call that the connecting process says it belongs to.
    pub(crate) call: Option<CallId>,
    pub(crate) commands: Arc<Commands>,
    /// Weak, so that an open connection does not keep its runtime alive.
    pub(crate) runtime: Weak<Runtime>,
    pub(crate) dialer: Dialer,
}

/// Serves in a task of its own until the worker has gone.
pub(super) fn serve(mut incoming: Incoming, runtime: &Arc<Runtime>, dialer: Dialer) {
    let (handler, commands, runtime) =
        (runtime.handler.clone(), runtime.commands.clone(), Arc::downgrade(runtime));
    let serve_one = move |mut stream: Stream| {
        let (handler, commands, runtime, dialer) =
            (handler.clone(), commands.clone(), runtime.clone(), dialer.clone());
        async move {
            if let Ok(Some(Accepted { listener, call })) =
                stream.receiver.receive_within(MAX_OPENING_SIZE).await
            {
                let (tunnel, call) = (stream.into(), call.and_then(|id| id.parse().ok()));
                handler.serve(Inbound { tunnel, listener, call, commands, runtime, dialer }).await;
            }
        }
    };
    tokio::spawn(async move {
        let mut streams = JoinSet::new();
        while let Some(stream) = incoming.accept().await {
            while streams.try_join_next().is_some() {}
            if streams.len() < MAX_STREAMS {
                streams.spawn(serve_one(stream));
            }
        }
    });
}
