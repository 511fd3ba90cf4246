//! What the listeners on both sides have in common.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(50);

/// A Unix socket's address holds 108 bytes, and its folder's path may not fit.
pub fn short_address(folder: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd())
}

/// The next connection. An error, such as running out of descriptors, is waited out.
pub async fn patiently<S, A, F: Future<Output = io::Result<(S, A)>>>(accept: impl Fn() -> F) -> S {
    loop {
        match accept().await {
            Ok((socket, _)) => return socket,
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}
