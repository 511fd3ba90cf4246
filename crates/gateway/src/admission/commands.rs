//! Remembers the commands of one runtime, so that a connection or a plugin call can be recorded under the
//! call that led to it.
//!
//! [`Commands`] is the list, and a [`Command`] is one entry. The proxy leaves notes on a command, which end up
//! in the reply to its call.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::call::{AdmittedCall, PendingCall};
use super::steps::Steps;
use crate::base::call_id::CallId;
use crate::model::approval_mode::ApprovalMode;

/// Commands that have ended are remembered too, since they may have left background processes.
const REMEMBERED: usize = 1024;
const MAX_NOTES: usize = 8;
const MAX_QUESTIONS: usize = 64;

/// Whether the operator said yes, once there is an answer. Locked while the question is open.
pub(crate) type HostAnswer = Arc<tokio::sync::Mutex<Option<bool>>>;

pub(crate) struct Command {
    pub(crate) call: AdmittedCall,
    /// The process number, if the `process` tool started the command.
    process: Option<u32>,
    pub(crate) began: Instant,
    pub(crate) has_ended: watch::Sender<bool>,
    notes: Mutex<Vec<String>>,
    answers: Mutex<HashMap<String, HostAnswer>>,
    /// Present if the command is a launched client.
    pub(crate) steps: Option<Steps>,
}

/// Marks its command as ended when it is dropped.
pub(crate) struct RunningCommand(Arc<Command>);

#[derive(Default)]
pub(crate) struct Commands {
    all: Mutex<VecDeque<Arc<Command>>>,
    steps: OnceLock<Steps>,
}

impl Commands {
    /// Has the commands from now on report their steps.
    pub(crate) fn report_to(&self, steps: Steps) {
        let _ = self.steps.set(steps);
    }

    /// Registers a command that ends with its call.
    pub(crate) fn begin(&self, call: &AdmittedCall) -> RunningCommand {
        RunningCommand(self.add(call, None))
    }

    pub(crate) fn add(&self, call: &AdmittedCall, process: Option<u32>) -> Arc<Command> {
        let (has_ended, notes, answers) = Default::default();
        let command = Arc::new(Command {
            call: call.clone(),
            process,
            began: Instant::now(),
            has_ended,
            notes,
            answers,
            steps: self.steps.get().cloned(),
        });
        let mut all = self.all.lock();
        if all.len() >= REMEMBERED {
            let ended = all.iter().position(|command| *command.has_ended.borrow());
            all.remove(ended.unwrap_or(0));
        }
        all.push_back(command.clone());
        command
    }

    pub(crate) fn of_process(&self, number: u32) -> Option<Arc<Command>> {
        self.all.lock().iter().rev().find(|command| command.process == Some(number)).cloned()
    }

    /// The approval mode for a request that claims to come from `call`. A command can claim another
    /// command's call id, so this is the strictest mode among the running commands. If `call` is not
    /// running, it is the strictest among all remembered commands.
    pub(crate) fn approval_mode(&self, call: Option<CallId>) -> ApprovalMode {
        let all = self.all.lock();
        let running = || all.iter().filter(|command| !*command.has_ended.borrow());
        let approval_mode = |command: &Arc<Command>| command.call.record().approval_mode;
        match running().any(|command| Some(command.call.id()) == call) {
            true => running().map(approval_mode).max(),
            false => all.iter().map(approval_mode).max(),
        }
        .unwrap_or_default()
    }

    /// Returns the command of `call`, and that id. If there is none, returns the latest command without
    /// an id, so that the request can still be recorded under the right agent and runtime.
    pub(crate) fn find(&self, call: Option<CallId>) -> Option<(Arc<Command>, Option<CallId>)> {
        let all = self.all.lock();
        match all.iter().rev().find(|command| Some(command.call.id()) == call) {
            Some(command) => Some((command.clone(), call)),
            None => Some((all.back()?.clone(), None)),
        }
    }
}

impl Command {
    /// A call that this command leads to. A launched client's goes under the step that is open.
    pub(crate) fn child(
        &self,
        parent: Option<CallId>,
        tool: &str,
        label: &'static str,
    ) -> PendingCall {
        self.call.child(self.steps.as_ref().and_then(Steps::open).or(parent), tool, label)
    }
    /// Removes and returns the notes on connections that the proxy has refused or failed to make.
    pub(crate) fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.notes.lock())
    }

    pub(crate) fn end(&self) {
        self.has_ended.send_replace(true);
    }

    pub(crate) fn note(&self, note: &str) {
        let mut notes = self.notes.lock();
        if notes.len() < MAX_NOTES && !notes.iter().any(|known| known == note) {
            notes.push(note.into());
        }
    }

    pub(crate) fn retract(&self, note: &str) {
        self.notes.lock().retain(|known| known != note);
    }

    /// The shared answer for `target`. `None` if the command has already asked about too many hosts.
    pub(crate) fn answer(&self, target: &str) -> Option<HostAnswer> {
        let mut answers = self.answers.lock();
        (answers.len() < MAX_QUESTIONS || answers.contains_key(target))
            .then(|| answers.entry(target.into()).or_default().clone())
    }
}

impl RunningCommand {
    pub(crate) fn take_notes(&self) -> Vec<String> {
        self.0.take_notes()
    }
}

impl Drop for RunningCommand {
    fn drop(&mut self) {
        self.0.end();
    }
}
