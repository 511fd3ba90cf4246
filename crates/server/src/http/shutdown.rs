//! [`Shutdown`], the signal that the server is stopping.
//!
//! A graceful shutdown waits for every response to end, so an endless stream must watch this signal.

use tokio::sync::watch;

#[derive(Clone)]
pub(crate) struct Shutdown(watch::Receiver<()>);

impl Shutdown {
    /// Dropping the returned sender starts the shutdown.
    pub(crate) fn new() -> (watch::Sender<()>, Self) {
        let (sender, receiver) = watch::channel(());
        (sender, Self(receiver))
    }

    pub(crate) async fn wait(mut self) {
        let _ = self.0.changed().await;
    }
}
