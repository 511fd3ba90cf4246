//! A running stdio server, on the host or in a sandbox of its own, and how it has ended.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};

use super::launch::{self, LaunchContext};
use super::sandboxed::Sandboxed;
use crate::admission::Admission;
use crate::base::process::{HostProcess, stderr_tail};
use crate::model::mcp::{Program, Spec};

/// How long to wait for a server's stderr to end after its stdout has, or for the server to exit once
/// its stdin has closed.
const LINGER: Duration = Duration::from_millis(500);
/// A process closes its pipes a moment before its exit code can be read.
const EXIT_DELAY: Duration = Duration::from_millis(10);
const STDERR_SHOWN: usize = 1000;

/// Dropping it kills the server, and all that the server has started.
pub(super) struct ServerProcess {
    place: Place,
    exit: Shared<BoxFuture<'static, Exit>>,
}

enum Place {
    Host(Box<HostProcess>),
    Sandbox(Sandboxed),
}

pub(super) type Stdio = (Box<dyn AsyncRead + Send + Unpin>, Box<dyn AsyncWrite + Send + Unpin>);

#[derive(Clone, Default)]
pub(super) struct Exit {
    pub(super) code: Option<i32>,
    /// What its sandbox seems to have blocked.
    pub(super) notes: Vec<String>,
    /// The end of the server's stderr, which is for the operator only.
    pub(super) stderr: String,
}

impl ServerProcess {
    pub(super) async fn start(
        spec: &Spec,
        program: &Program,
        context: &LaunchContext,
        admission: Option<&Arc<Admission>>,
    ) -> Result<(Self, Stdio), String> {
        launch::check_env_file(program, context)?;
        let (place, stdio, exit): (_, Stdio, _) = match &program.sandbox {
            Some(grants) => {
                let admission = admission.ok_or("the journal is not open")?;
                let started =
                    Box::pin(Sandboxed::start((spec, program, grants), context, admission)).await;
                let (sandboxed, stream, exit) = started.map_err(|why| why.to_string())?;
                let (output, input) = tokio::io::split(stream);
                (Place::Sandbox(sandboxed), (Box::new(output), Box::new(input)), exit)
            }
            None => {
                let mut process = launch::start(spec, program, context)?;
                let (input, output, errors) = process.take_pipes();
                let exit = tokio::spawn(
                    stderr_tail(errors).map(|stderr| Exit { stderr, ..Exit::default() }),
                );
                (Place::Host(process.into()), (Box::new(output), Box::new(input)), exit)
            }
        };
        Ok((Self { place, exit: exit.map(Result::unwrap_or_default).boxed().shared() }, stdio))
    }

    pub(super) fn take_notes(&self) -> Vec<String> {
        match &self.place {
            Place::Host(_) => Vec::new(),
            Place::Sandbox(sandboxed) => sandboxed.take_notes(),
        }
    }

    /// Waits briefly for a server that should be exiting.
    pub(super) async fn exit(&self) -> Exit {
        let mut exit = last_words(self.exit.clone()).await;
        if let Place::Host(process) = &self.place {
            if process.peek_exit_code().is_none() {
                sleep(EXIT_DELAY).await;
            }
            exit.code = process.peek_exit_code();
        }
        exit.notes.extend(self.take_notes());
        exit
    }

    /// As [`Self::exit`], but a server that is still running is killed, so that its stderr ends.
    pub(super) async fn kill(self) -> Exit {
        let (exit, ending) = (self.exit().await, self.exit.clone());
        drop(self);
        Exit { stderr: last_words(ending).await.stderr, ..exit }
    }

    /// For a server whose stdin has been closed. Returns once a sandbox has let go of the workspace.
    pub(super) async fn stop(&self) {
        last_words(self.exit.clone()).await;
        if let Place::Sandbox(sandboxed) = &self.place {
            sandboxed.stop().await;
        }
    }
}

async fn last_words(exit: impl Future<Output = Exit>) -> Exit {
    let mut exit = timeout(LINGER, exit).await.unwrap_or_default();
    // Cut at a line break, since a partial secret would escape redaction.
    if let Some(cut) = exit.stderr.len().checked_sub(STDERR_SHOWN) {
        let tail = &exit.stderr[exit.stderr.ceil_char_boundary(cut)..];
        exit.stderr = tail.split_once('\n').map_or("", |(_, rest)| rest).to_owned();
    }
    exit
}
