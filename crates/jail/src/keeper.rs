//! The worker's parent.
//!
//! The kernel drops a mask when the host replaces the file under it, and a process under Landlock
//! cannot mount. So in a sandbox the keeper stays outside Landlock, and outside the PID namespace
//! where no command can see it, and mounts masks on the worker's word.

use std::io;
use std::os::unix::net::UnixStream;

use rustix::process::{self, Pid, WaitOptions};
use toolgate_protocol::message;
use toolgate_protocol::plan::{MaskMount, View};

use crate::{family, masks};

/// The worker's line to its keeper.
pub struct Keeper(UnixStream);

impl Keeper {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self(socket)
    }

    /// Returns once every order holds.
    pub fn carry_out(&mut self, orders: &[MaskMount]) -> io::Result<()> {
        message::write(&self.0, &orders)?;
        message::read::<Result<(), String>>(&self.0)?.map_err(io::Error::other)
    }
}

/// Takes orders until the worker is gone, then exits as it did.
pub(crate) fn serve(worker: Pid, socket: UnixStream, view: &View) -> ! {
    let_go_of_the_pipe();
    while let Ok(orders) = message::read::<Vec<MaskMount>>(&socket) {
        let outcome = orders.iter().try_for_each(|order| masks::carry_out(order, view));
        if message::write(&socket, &outcome).is_err() {
            break;
        }
    }
    std::process::exit(wait_for(worker))
}

/// Where no PID namespace does it, ends what the worker leaves behind, however it died.
pub(crate) fn outlive(worker: Pid) -> ! {
    let_go_of_the_pipe();
    let code = wait_for(worker);
    // One that keeps forking can slip past a sweep.
    while family::has_descendants() {
        family::kill_descendants();
        // A container's own first process may never reap them.
        let _ = process::wait(WaitOptions::empty());
        while let Ok(Some(_)) = process::wait(WaitOptions::NOHANG) {}
    }
    std::process::exit(code)
}

/// The gateway learns of the worker's death by the pipe closing, so only the worker may hold it.
fn let_go_of_the_pipe() {
    let stderr = rustix::stdio::stderr();
    let _ = rustix::stdio::dup2_stdin(stderr);
    let _ = rustix::stdio::dup2_stdout(stderr);
}

fn wait_for(worker: Pid) -> i32 {
    loop {
        match rustix::io::retry_on_intr(|| process::wait(WaitOptions::empty())) {
            Ok(Some((pid, status))) if pid == worker => return family::exit_code(status),
            Ok(_) => {}
            Err(_) => return 1,
        }
    }
}
