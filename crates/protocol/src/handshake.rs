//! The exchange that opens a worker's pipe.
//!
//! The worker sends [`GREETING`], and the gateway sends the [`Plan`]. The worker confines itself
//! and answers [`Ready`], or [`Unready`] if it cannot apply the plan. [`propose`] is the gateway's
//! side.

use std::io;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::message;
use crate::network::Direct;
use crate::plan::{MaskMount, Plan};

/// The worker's first bytes. The number changes whenever a wire type does.
pub const GREETING: &[u8] = b"\0toolgate-worker 12\n";

/// How many bytes may come before the greeting. A login script can print there.
const MAX_NOISE: usize = 64 << 10;

/// The worker's answer to its plan.
pub type Readiness = Result<Ready, Unready>;

/// What a worker found, once confined.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ready {
    /// The working directory.
    pub cwd: String,
    /// Whether the working directory is `/`, or contains the home folder of the worker's user.
    pub holds_home: bool,
    /// The version of Landlock that confines the worker, if Landlock is in use.
    pub landlock_abi: Option<u32>,
    /// Present if the plan allows a host.
    pub direct: Option<Direct>,
}

/// Why a worker could not carry out its plan. It has run nothing.
#[derive(Debug, Clone, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Unready {
    pub lacks: Option<Facility>,
    pub message: String,
    /// The masks that a container would have to be started with.
    pub unmet: Vec<MaskMount>,
}

/// A kernel facility that a machine may forbid or lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Facility {
    Namespaces,
    Landlock,
    Seccomp,
}

/// The gateway's side: waits for the greeting, sends `plan`, and reads the answer.
pub async fn propose(
    from_worker: &mut (impl AsyncBufRead + Unpin),
    to_worker: &mut (impl AsyncWrite + Unpin),
    plan: &Plan,
) -> io::Result<Readiness> {
    let mut heard = Vec::new();
    while !heard.ends_with(GREETING) {
        if heard.len() > MAX_NOISE {
            return Err(message::invalid("output that is no worker's greeting"));
        }
        heard.push(from_worker.read_u8().await?);
    }
    to_worker.write_all(&message::encode(plan)?).await?;

    message::read_within(from_worker, message::MAX_SIZE).await
}
