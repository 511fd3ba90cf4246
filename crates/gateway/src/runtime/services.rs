//! What a runtime's commands can ask of the gateway: the streams that its worker opens.

use std::io;
use std::sync::Arc;

use tokio::task::JoinSet;
use toolgate_protocol::network::{Accepted, Listener, MAX_CONNECTIONS};
use toolgate_protocol::pipe::{Incoming, Stream, Tunnel};

use super::Dialer;
use crate::commands::Commands;
use crate::network::Network;
use crate::plugins::Desk;

const MAX_OPENING_SIZE: usize = 1 << 10;
/// The worker keeps to its limits, but is not trusted to. Some here may be winding down.
const MAX_STREAMS: usize = 3 * MAX_CONNECTIONS;

pub(crate) struct Services {
    pub(crate) commands: Commands,
    pub(crate) network: Option<Arc<Network>>,
    pub(super) plugins: Option<Arc<Desk>>,
}

impl Services {
    /// Serves until the worker has gone, and its streams go with it.
    pub(super) fn start(self: &Arc<Self>, incoming: Incoming, inside: Dialer) {
        tokio::spawn(self.clone().serve(incoming, inside));
    }

    async fn serve(self: Arc<Self>, mut incoming: Incoming, inside: Dialer) {
        let mut streams = JoinSet::new();
        while let Some(stream) = incoming.accept().await {
            while streams.try_join_next().is_some() {}
            if streams.len() < MAX_STREAMS {
                streams.spawn(self.clone().attend(stream, inside.clone()));
            }
        }
    }

    async fn attend(self: Arc<Self>, mut stream: Stream, inside: Dialer) -> io::Result<()> {
        let opening = stream.receiver.receive_within(MAX_OPENING_SIZE).await?;
        let Some(Accepted { listener, call }) = opening else { return Ok(()) };
        let (tunnel, behind) =
            (Tunnel::from(stream), self.commands.behind(call.and_then(|id| id.parse().ok())));
        match (listener, &self.plugins, self.network.clone().zip(behind)) {
            (Listener::Tools, Some(desk), _) => desk.attend(tunnel, &self.commands).await,
            (Listener::Network { forward }, _, Some((network, behind))) => {
                network.attend(tunnel, forward, behind, inside).await?;
            }
            _ => {}
        }
        Ok(())
    }
}
