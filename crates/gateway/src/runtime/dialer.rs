//! Connects to the servers inside a runtime.

use std::io;
use std::sync::Weak;

use toolgate_protocol::call::{Call, Event};
use toolgate_protocol::network::Dial;
use toolgate_protocol::pipe::Tunnel;

use super::worker::Worker;

const MAX_ANSWER_SIZE: usize = 1 << 10;

/// A dialer never starts a worker, since a new worker would have no servers. Its connections may last
/// long, so they take no slot in the call limiter.
#[derive(Clone, Default)]
pub(crate) struct Dialer(pub(super) Weak<Worker>);

impl Dialer {
    pub(crate) async fn dial(&self, port: u16) -> io::Result<Tunnel> {
        let mut stream = self.0.upgrade().ok_or(io::ErrorKind::NotConnected)?.pipe.open()?;
        stream.sender.send(&Call::plain(Dial { port })).await?;
        match stream.receiver.receive_within::<Event<()>>(MAX_ANSWER_SIZE).await? {
            Some(Event::Done(Ok(()))) => Ok(stream.into()),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        }
    }
}
