//! The monitor: the worker's parent process.
//!
//! The kernel drops a mask when the host replaces the file under it, and a process under Landlock
//! cannot mount. So in a sandbox the monitor stays outside Landlock, and mounts masks when the
//! worker asks ([`serve`]). The monitor also stays outside the PID namespace, so no command can see
//! it. [`Monitor`] is the worker's end of their connection.
//!
//! Without namespaces, the monitor's only job is to kill what the worker leaves running
//! ([`clean_up_after`]).

use std::io;
use std::os::unix::net::UnixStream;

use rustix::process::{self, Pid, WaitOptions};
use toolgate_protocol::message;
use toolgate_protocol::plan::{MaskMount, View};

use crate::{masks, process_tree};

/// The worker's connection to its monitor.
pub struct Monitor(UnixStream);

impl Monitor {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self(socket)
    }

    /// Returns once every mask mount is in place.
    pub fn mount_masks(&mut self, mounts: &[MaskMount]) -> io::Result<()> {
        message::write(&self.0, &mounts)?;
        message::read::<Result<(), String>>(&self.0)?.map_err(io::Error::other)
    }
}

/// Mounts the masks that the worker asks for until the worker is gone. Then exits with the worker's
/// exit code.
pub(crate) fn serve(worker: Pid, socket: UnixStream, view: &View) -> ! {
    close_gateway_pipe();
    while let Ok(mounts) = message::read::<Vec<MaskMount>>(&socket) {
        let outcome = mounts.iter().try_for_each(|mount| masks::apply(mount, view));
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
