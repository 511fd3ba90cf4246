//! Helpers for listening sockets, which the gateway and the worker both use.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(50);

/// A short path to the socket `name` in `folder`. A Unix socket's address holds only 108 bytes, and
/// the folder's real path may not fit.
pub fn short_address(folder: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())
}

/// Accepts the next connection. After an error, such as running out of descriptors, it pauses and
/// tries again.
pub async fn accept_with_retry<S, A, F: Future<Output = io::Result<(S, A)>>>(
    accept: impl Fn() -> F,
) -> S {
    loop {
        match accept().await {
            Ok((socket, _)) => return socket,
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}
