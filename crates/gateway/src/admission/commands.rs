//! Remembers the commands of one runtime, so that a connection or a plugin call can be recorded under the
//! call that led to it.
//!
//! [`Commands`] is the list, and a [`Command`] is one entry. The proxy leaves notes on a command, which end up
//! in the reply to its call.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::call::AdmittedCall;
use crate::base::call_id::CallId;
use crate::model::approval_mode::ApprovalMode;

/// Those that have ended are remembered too, for what they left in the background.
const REMEMBERED: usize = 1024;
const MAX_NOTES: usize = 8;
const MAX_QUESTIONS: usize = 64;

/// Whether the operator said yes, once there is an answer. Locked while the question is open.
pub(crate) type HostAnswer = Arc<tokio::sync::Mutex<Option<bool>>>;

pub(crate) struct Command {
    pub(crate) call: AdmittedCall,
    /// Its number, if the `process` tool started it.
    process: Option<u32>,
    pub(crate) has_ended: watch::Sender<bool>,
    notes: Mutex<Vec<String>>,
    answers: Mutex<HashMap<String, HostAnswer>>,
}

/// Dropping it says that the command has ended.
pub(crate) struct RunningCommand(Arc<Command>);

#[derive(Default)]
pub(crate) struct Commands(Mutex<VecDeque<Arc<Command>>>);

impl Commands {
    /// Notes a command that ends with its call.
    pub(crate) fn begin(&self, call: &AdmittedCall) -> RunningCommand {
        RunningCommand(self.add(call, None))
    }

    pub(crate) fn add(&self, call: &AdmittedCall, process: Option<u32>) -> Arc<Command> {
        let (has_ended, notes, answers) = Default::default();
        let command = Arc::new(Command { call: call.clone(), process, has_ended, notes, answers });
        let mut all = self.0.lock();
        if all.len() >= REMEMBERED {
            let ended = all.iter().position(|command| *command.has_ended.borrow());
            all.remove(ended.unwrap_or(0));
        }
        all.push_back(command.clone());
        command
    }

    pub(crate) fn of_process(&self, number: u32) -> Option<Arc<Command>> {
        self.0.lock().iter().rev().find(|command| command.process == Some(number)).cloned()
    }

    /// For what a command says that it does for `call`. Any command can name another's, so it is believed
    /// only while that runs, and never against a stricter one that is running too.
    pub(crate) fn approval_mode(&self, call: Option<CallId>) -> ApprovalMode {
        let all = self.0.lock();
        let running = || all.iter().filter(|command| !*command.has_ended.borrow());
        let approval_mode = |command: &Arc<Command>| command.call.record().approval_mode;
        match running().any(|command| Some(command.call.id()) == call) {
            true => running().map(approval_mode).max(),
            false => all.iter().map(approval_mode).max(),
        }
        .unwrap_or_default()
    }

    /// The command of that call and its id, or else the latest, for its agent and runtime.
    pub(crate) fn find(&self, call: Option<CallId>) -> Option<(Arc<Command>, Option<CallId>)> {
        let all = self.0.lock();
        match all.iter().rev().find(|command| Some(command.call.id()) == call) {
            Some(command) => Some((command.clone(), call)),
            None => Some((all.back()?.clone(), None)),
        }
    }
}

impl Command {
    /// What the proxy has refused it, or failed to do for it, since the last time.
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

    /// `None` if it has asked about too many hosts already.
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
