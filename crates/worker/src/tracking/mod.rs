//! Notices what each call changes in the worker's folder.
//!
//! A tracked call is a window with a look at either end. What a look finds is the doing of the calls that
//! were open since the last one. While inotify has nothing to say, a look is one system call.

mod beneath;
mod examine;
mod ignores;
mod restore;
mod tree;
mod watch;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use tokio::runtime::Handle;
use tokio::sync::{Mutex as Turn, OwnedMutexGuard};
use toolgate_jail::process_tree::has_descendants;
use toolgate_protocol::call::Failure;
use toolgate_protocol::message;
use toolgate_protocol::pipe::{Receiver, Sender, Stream};
use toolgate_protocol::plan::MaskRule;
use toolgate_protocol::tracking::{CallNumber, Inspect, Report, Restore, ScanSummary, Seen, Track};

use tree::Tree;

/// For the processes of a call that was given up to die.
const DYING: Duration = Duration::from_millis(20);
/// Between looks while something runs in the background.
const PATROL: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Tracking(Arc<Turn<State>>);

struct State {
    root: PathBuf,
    mask_rules: Vec<MaskRule>,
    /// `None` before the gateway has asked, and after any failure.
    session: Option<(Tree, Stream)>,
    open: Vec<CallNumber>,
    /// Whether some process may have outlived its call since the last look.
    has_strays: bool,
    is_patrolled: bool,
}

/// If it is dropped open, its call was given up, and the last look is taken all the same.
pub(crate) struct Window(Option<(Tracking, CallNumber)>);

/// Sends reports, from any thread but the runtime's.
struct Reporter<'a> {
    runtime: Handle,
    /// With whether anything has been sent.
    out: Mutex<(&'a mut Sender, bool)>,
}

#[derive(Clone, Copy, Default)]
struct Look {
    is_first: bool,
    is_recovering: bool,
    abandoned: Option<CallNumber>,
}

impl Tracking {
    pub(crate) fn new(root: PathBuf, mask_rules: Vec<MaskRule>) -> Self {
        let (session, open, has_strays, is_patrolled) = Default::default();
        Self(Arc::new(State { root, mask_rules, session, open, has_strays, is_patrolled }.into()))
    }

    pub(crate) async fn follow(&self, track: Track, mut stream: Stream) -> io::Result<()> {
        let mut state = self.lock().await;
        let mut tree = Tree::new(state.root.clone(), &state.mask_rules, &track);
        while let Some(Some((folder, listing))) =
            stream.receiver.receive::<Option<(_, ByteBuf)>>().await?
        {
            tree.recall(folder, message::read(&listing[..])?);
        }
        state.session = Some((tree, stream));
        let first = Look { is_first: true, is_recovering: track.is_recovering, abandoned: None };
        look(state, first, |_| {}).await.map(drop).map_err(io::Error::other)
    }

    pub(crate) async fn begin(&self, call: CallNumber) -> Result<Window, Failure> {
        let mut window = Window(Some((self.clone(), call)));
        if let Err(why) =
            look(self.lock().await, Look::default(), move |state| state.open.push(call)).await
        {
            self.lock().await.open.retain(|&open| open != call);
            window.0 = None;
            return Err(Failure::new(format!("the call did not run: {why}")));
        }
        Ok(window)
    }

    pub(crate) async fn inspect(&self, Inspect { paths }: Inspect) -> Result<Vec<Seen>, Failure> {
        let state = look(self.lock().await, Look::default(), |_| {}).await.map_err(Failure::new)?;
        on_thread(move || {
            let tree = state.tree()?;
            Ok(paths.iter().map(|path| tree.see(path)).collect())
        })
        .await
        .map_err(Failure::new)
    }

    pub(crate) async fn restore(&self, request: Restore, input: Receiver) -> Result<(), Failure> {
        let state = self.lock().await;
        on_thread(move || restore::restore(state.tree()?, &request, input))
            .await
            .map_err(Failure::new)
    }

    /// For when every process has been killed: returns once all that they changed is stored.
    pub(crate) async fn settle(&self) {
        while !self.lock().await.open.is_empty() {
            tokio::time::sleep(DYING).await;
        }
        let state = self.lock().await;
        if state.has_strays {
            let _ = look(state, Look::default(), |_| {}).await;
        }
    }

    /// Returns whether the call's changes are stored.
    async fn end(self, call: CallNumber, is_abandoned: bool) -> bool {
        let last = Look { abandoned: is_abandoned.then_some(call), ..Look::default() };
        let looked =
            look(self.lock().await, last, move |state| state.open.retain(|&open| open != call));
        let Ok(mut state) = looked.await else { return false };
        if state.has_strays && !std::mem::replace(&mut state.is_patrolled, true) {
            tokio::spawn(self.patrol());
        }
        true
    }

    /// What a background process deletes must be on record before any later call.
    async fn patrol(self) {
        loop {
            tokio::time::sleep(PATROL).await;
            let mut state = self.lock().await;
            if !state.has_strays || state.session.is_none() {
                state.is_patrolled = false;
                return;
            }
            if state.open.is_empty() {
                let _ = look(state, Look::default(), |_| {}).await;
            }
        }
    }

    async fn lock(&self) -> OwnedMutexGuard<State> {
        self.0.clone().lock_owned().await
    }
}

impl Window {
    /// Returns whether the call's changes are stored.
    pub(crate) async fn close(mut self) -> bool {
        let Some((tracking, call)) = self.0.clone() else { return true };
        let is_stored = tracking.end(call, false).await;
        self.0 = None;
        is_stored
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if let Some((tracking, call)) = self.0.take() {
            tokio::spawn(async move {
                tokio::time::sleep(DYING).await;
                tracking.end(call, true).await
            });
        }
    }
}

/// Once begun, it and `then` are done even if nobody waits for them any more.
async fn look(
    mut state: OwnedMutexGuard<State>,
    look: Look,
    then: impl FnOnce(&mut State) + Send + 'static,
) -> Result<OwnedMutexGuard<State>, String> {
    let is_needless = look.abandoned.is_none() && state.tree().is_ok_and(Tree::is_current);
    let perform = move || {
        // Asked first: one that exits during the look may have changed what the look had passed.
        let has_strays = has_descendants();
        let outcome = if is_needless { Ok(()) } else { state.snapshot(look) };
        state.has_strays = has_strays;
        then(&mut state);
        outcome.map(|()| state)
    };
    if is_needless { perform() } else { on_thread(perform).await }
}

impl State {
    fn tree(&self) -> Result<&Tree, String> {
        self.session
            .as_ref()
            .map(|(tree, _)| tree)
            .ok_or_else(|| lost("the store failed; try again"))
    }

    fn snapshot(
        &mut self,
        Look { is_first, is_recovering, abandoned }: Look,
    ) -> Result<(), String> {
        self.tree()?;
        let (mut tree, mut stream) = self.session.take().expect("it has a tree");
        let reporter =
            Reporter { runtime: Handle::current(), out: (&mut stream.sender, false).into() };
        let is_blamed = is_recovering || self.has_strays || !self.open.is_empty();
        let updated = tree.update(&reporter, is_blamed);
        if is_first || abandoned.is_some() || reporter.has_sent() {
            let verdict =
                ScanSummary { calls: self.open.clone(), abandoned, fallback: tree.fallback() };
            let sent = updated.and_then(|()| reporter.send(&Report::End(verdict)));
            // The gateway's reason, where it has one, says more than a closed stream.
            match Handle::current().block_on(stream.receiver.receive::<Result<(), String>>()) {
                Ok(Some(stored)) => stored?,
                _ => return Err(lost("the gateway hung up")),
            }
            sent.map_err(lost)?;
        }
        self.session = Some((tree, stream));
        Ok(())
    }
}

impl Reporter<'_> {
    fn send(&self, report: &Report) -> io::Result<()> {
        let mut out = self.out.lock();
        out.1 = true;
        self.runtime.block_on(out.0.send(report))
    }

    fn has_sent(&self) -> bool {
        self.out.lock().1
    }
}

async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(lost)?
}

fn lost(cause: impl std::fmt::Display) -> String {
    format!("changes cannot be tracked: {cause}")
}
