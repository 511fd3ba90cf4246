//! Listens for the signals that ask toolgate to stop.

use std::future::pending;
use std::io;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

/// Completes on SIGINT, SIGTERM or SIGHUP.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let hangup = hangup()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            () = hangup => {}
        }
    })
}

/// Completes on SIGHUP, which a closed terminal sends.
pub(crate) fn hangup() -> io::Result<impl Future<Output = ()>> {
    let listener = (!ignores_hangup()).then(|| signal(SignalKind::hangup())).transpose()?;
    Ok(async move {
        match listener {
            Some(mut listener) => drop(listener.recv().await),
            None => pending().await,
        }
    })
}

/// Whether toolgate was started to outlive its terminal, as by `nohup`. Listening for SIGHUP would undo
/// that. This reads `/proc`, because `sigaction` needs unsafe code.
pub(crate) fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 << (Signal::HUP.as_raw() - 1) != 0)
}
