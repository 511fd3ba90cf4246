//! The monitor: the worker's parent process.
//!
//! The kernel drops a mask when the host replaces the file under it, and a process under Landlock
//! cannot mount. So in a sandbox the monitor stays outside Landlock, and mounts masks when the
//! worker asks ([`serve`]). It redirects connections too, which also takes a capability. The monitor also stays outside the PID namespace, so no command can see
//! it. [`Monitor`] is the worker's end of their connection.
//!
//! Without namespaces, the monitor's only job is to kill what the worker leaves running
//! ([`clean_up_after`]).

use std::cell::LazyCell;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::process::{self, Pid, WaitOptions};
use serde::{Deserialize, Serialize};
use toolgate_protocol::message;
use toolgate_protocol::plan::{MaskMount, View};

use crate::redirect::Redirector;
use crate::{masks, process_tree};

/// The worker's connection to its monitor.
#[derive(Clone)]
pub struct Monitor(Arc<Mutex<UnixStream>>);

#[derive(Serialize, Deserialize)]
enum Request {
    MountMasks(Vec<MaskMount>),
    Redirect(SocketAddr),
}

impl Monitor {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self(Arc::new(socket.into()))
    }

    /// Returns once every mask mount is in place.
    pub fn mount_masks(&self, mounts: &[MaskMount]) -> io::Result<()> {
        self.ask(Request::MountMasks(mounts.into()))
    }

    /// Has the connections to all addresses of one family, apart from the loopback's, arrive at `to`. Fails on a
    /// kernel without nftables.
    pub fn redirect(&self, to: SocketAddr) -> io::Result<()> {
        self.ask(Request::Redirect(to))
    }

    fn ask(&self, request: Request) -> io::Result<()> {
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        message::write(&*socket, &request)?;
        message::read::<Result<(), String>>(&*socket)?.map_err(io::Error::other)
    }
}

/// Does what the worker asks for until the worker is gone. Then exits with the worker's exit code.
pub(crate) fn serve(worker: Pid, socket: UnixStream, view: &View) -> ! {
    close_gateway_pipe();
    let redirector = LazyCell::new(Redirector::new);
    while let Ok(request) = message::read(&socket) {
        let outcome = match request {
            Request::MountMasks(mounts) => {
                mounts.iter().try_for_each(|mount| masks::apply(mount, view))
            }
            Request::Redirect(to) => match &*redirector {
                Ok(redirector) => redirector.redirect(to).map_err(|cause| cause.to_string()),
                Err(cause) => Err(cause.to_string()),
            },
        };
        if message::write(&socket, &outcome).is_err() {
            break;
        }
    }
    std::process::exit(wait_for(worker))
}

/// Waits until the worker ends, for whatever reason, and kills the processes that it leaves. In a
/// sandbox, the PID namespace does this instead.
pub(crate) fn clean_up_after(worker: Pid) -> ! {
    close_gateway_pipe();
    let code = wait_for(worker);
    // A process that keeps forking can survive one round of killing.
    while process_tree::has_descendants() {
        process_tree::kill_descendants();
        // Reap the killed processes here, because a container's first process may never do so.
        let _ = process::wait(WaitOptions::empty());
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
    }
    std::process::exit(code)
}

/// The gateway learns that the worker has died when the pipe closes, so only the worker may hold
/// the pipe open.
fn close_gateway_pipe() {
    let stderr = rustix::stdio::stderr();
    let _ = rustix::stdio::dup2_stdin(stderr);
    let _ = rustix::stdio::dup2_stdout(stderr);
}

fn wait_for(worker: Pid) -> i32 {
    loop {
        match rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())) {
            Ok(Some((pid, status))) if pid == worker => return process_tree::exit_code(status),
            Ok(_) => {}
            Err(_) => return 1,
        }
    }
}
