//! Runs the host's git inside a runtime, to read or to move commits.
//!
//! A repository's settings can name programs, and an agent may have written them. So git never runs on the
//! host for this, and runs with hooks and monitors off.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_bytes::Bytes;
use toolgate_protocol::call::{Event, Exit, Run};
use toolgate_protocol::pipe::Sender;

use super::operations::Answers;
use super::{OperationContext, Runtime};
use crate::admission::call::AdmittedCall;
use crate::base::error::ToolError;
use crate::hostfs::untrusted;

const OPTIONS: [&str; 8] = [
    "--no-replace-objects",
    "--no-pager",
    "-c",
    "core.hooksPath=/dev/null",
    "-c",
    "core.fsmonitor=false",
    "-c",
    "log.showSignature=false",
];
const MAX_OUTPUT: usize = 16 << 20;
/// A repository's config can include a FIFO, which git would wait on for ever.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);

pub(crate) struct Git<'a> {
    runtime: &'a Arc<Runtime>,
    /// `None` in a runtime that can only read.
    call: Option<&'a AdmittedCall>,
    program: PathBuf,
}

impl<'a> Git<'a> {
    /// `None` if the host has no git.
    pub(crate) fn new(runtime: &'a Arc<Runtime>, call: Option<&'a AdmittedCall>) -> Option<Self> {
        let program = untrusted::find_program("git", &runtime.host_access().writable)?;
        Some(Self { runtime, call, program })
    }

    /// What git prints, or `None` if it fails.
    pub(crate) async fn ask(&self, args: &[&str]) -> Result<Option<String>, ToolError> {
        let printed = self.output(args).await?.ok();
        Ok(printed.map(|bytes| String::from_utf8_lossy(&bytes).trim_end().to_owned()))
    }

    pub(crate) async fn succeeds(&self, args: &[&str]) -> Result<bool, ToolError> {
        Ok(self.output(args).await?.is_ok())
    }

    pub(crate) async fn run(&self, args: &[&str]) -> Result<Vec<u8>, ToolError> {
        self.output(args).await?
    }

    /// Sends what `revisions` reach to the repository of `to`, which checks every object.
    pub(crate) async fn send_objects(
        &self,
        revisions: &[String],
        to: &Git<'_>,
    ) -> Result<(), ToolError> {
        let (mut input, mut pack) =
            self.begin(&["pack-objects", "--quiet", "--revs", "--stdout"]).await?;
        let _ = input.send(&Bytes::new((revisions.join("\n") + "\n").as_bytes())).await;
        drop(input);
        let (mut input, mut unpack) = to.begin(&["index-pack", "--stdin", "--strict"]).await?;
        self.finish("pack-objects", &mut pack, Output::Pipe(&mut input)).await??;
        drop(input);
        to.finish("index-pack", &mut unpack, Output::Buffer(&mut Vec::new())).await?
    }

    /// The outer error means that git could not be run, and the inner one that it failed.
    async fn output(&self, args: &[&str]) -> Result<Result<Vec<u8>, ToolError>, ToolError> {
        let ((_, mut answers), mut printed) = (self.begin(args).await?, Vec::new());
        Ok(self
            .finish(args[0], &mut answers, Output::Buffer(&mut printed))
            .await?
            .map(|()| printed))
    }

    async fn begin(&self, args: &[&str]) -> Result<(Sender, Answers<Exit>), ToolError> {
        let words = OPTIONS.iter().chain(args).map(OsString::from);
        let argv = [self.program.clone().into()].into_iter().chain(words).collect();
        let call = self.call.map(|call| call.id().to_string()).unwrap_or_default();
        let run =
            Run { job: fastrand::u64(..), call, argv, bare: Some(Vec::new()), ..Run::default() };
        match self.call {
            Some(call) => self.runtime.begin(&OperationContext::new(call, None), run).await,
            None => self.runtime.begin_reading(run).await,
        }
    }

    async fn finish(
        &self,
        verb: &str,
        answers: &mut Answers<Exit>,
        mut output: Output<'_>,
    ) -> Result<Result<(), ToolError>, ToolError> {
        let stopped = |why| ToolError::new(format!("git {verb} was stopped, because {why}"));
        let mut complaint = String::new();
        loop {
            let event = tokio::time::timeout(SILENCE_LIMIT, answers.next()).await;
            match (event.map_err(|_| stopped("it printed nothing for too long"))??, &mut output) {
                // If the reader has failed, its own answer says why.
                (Event::Stdout(bytes), Output::Pipe(pipe)) => drop(pipe.send(&bytes).await),
                (Event::Stdout(bytes), Output::Buffer(all)) if all.len() < MAX_OUTPUT => {
                    all.extend(bytes)
                }
                (Event::Stdout(_), _) => return Err(stopped("it printed too much")),
                (Event::Stderr(bytes), _) => {
                    complaint = format!("{:.1000}", complaint + &String::from_utf8_lossy(&bytes));
                }
                (last, _) => {
                    let failure =
                        || ToolError::new(format!("git {verb} failed: {}", complaint.trim()));
                    return Ok((self.runtime.answer(last)?.code == 0)
                        .then_some(())
                        .ok_or_else(failure));
                }
            }
        }
    }
}

enum Output<'a> {
    Buffer(&'a mut Vec<u8>),
    Pipe(&'a mut Sender),
}
