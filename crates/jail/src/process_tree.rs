//! Finds and kills the processes that descend from this one. The process tree is read from `/proc`.

use std::collections::{HashMap, HashSet};
use std::fs;

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitStatus};

use crate::error::{Doing, Error};

/// How often `/proc` is read to find processes to stop. If they fork faster than they are stopped,
/// only those found by then are killed.
const MAX_PASSES: usize = 20;

/// Makes this process a subreaper. When a daemon's parent exits, the daemon becomes this process's
/// child, and so can still be found.
pub(crate) fn adopt_orphans() -> Result<(), Error> {
    process::set_child_subreaper(Some(process::getpid())).doing("adopt orphans")
}

/// The status as a shell reports it.
pub fn exit_code(status: WaitStatus) -> i32 {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1)
}

/// Kills every process in the session that `leader` began, and all that descend from those.
pub fn kill_session(leader: Pid) {
    let _ = process::kill_process_group(leader, Signal::STOP);
    kill_with_descendants(|process| process.session == leader.as_raw_pid());
    let _ = process::kill_process_group(leader, Signal::KILL);
}

/// Among the sessions of our descendants, kills the one with the most threads. Our own session is
/// spared.
pub fn kill_largest_session() {
    let all: Vec<_> = all_processes().collect();
    let own = process::getpid().as_raw_pid();
    let own_session = all.iter().find(|process| process.id == own).map(|process| process.session);

    let mut sizes = HashMap::<_, i32>::new();
    for process in among(&all, own).filter(|process| Some(process.session) != own_session) {
        *sizes.entry(process.session).or_default() += process.threads;
    }
    let largest = sizes.into_iter().max_by_key(|&(_, size)| size);
    largest.and_then(|(session, _)| Pid::from_raw(session)).into_iter().for_each(kill_session);
}

/// What our descendants use.
#[derive(Default)]
pub struct Totals {
    pub ids: Vec<i32>,
    pub resident_bytes: u64,
    /// Counts those that have ended too.
    pub cpu_seconds: f64,
}

pub fn totals() -> Totals {
    let (all, own) = (Vec::from_iter(all_processes()), process::getpid().as_raw_pid());
    let (mut totals, mut ticks) = (Totals::default(), 0);
    for process in among(&all, own) {
        ticks += process.reaped_ticks;
        if process.id != own {
            totals.ids.push(process.id);
            totals.resident_bytes += process.resident_pages * rustix::param::page_size() as u64;
            ticks += process.own_ticks;
        }
    }
    Totals { cpu_seconds: ticks as f64 / rustix::param::clock_ticks_per_second() as f64, ..totals }
}

/// `root` and its descendants.
fn among(all: &[Process], root: i32) -> impl Iterator<Item = &Process> {
    let parents: HashMap<_, _> = all.iter().map(|process| (process.id, process.parent)).collect();
    all.iter().filter(move |process| {
        let ancestors = std::iter::successors(Some(process.id), |id| parents.get(id).copied());
        ancestors.take(all.len()).any(|ancestor| ancestor == root)
    })
}

/// Orphans become our children, so we have descendants exactly when we have a child.
pub fn has_descendants() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(process::waitid(WaitId::All, peek), Err(Errno::CHILD))
}

pub fn kill_descendants() {
    if has_descendants() {
        let own = process::getpid().as_raw_pid();
        kill_with_descendants(|process| process.parent == own);
    }
}

/// Stops every process before it kills any. The children of a killed process get a new parent, and
/// could no longer be found through the old one.
fn kill_with_descendants(is_root: impl Fn(&Process) -> bool) {
    let mut stopped = HashSet::new();
    for _ in 0..MAX_PASSES {
        let known = stopped.len();
        for process in all_processes() {
            if (is_root(&process) || stopped.contains(&process.parent))
                && stopped.insert(process.id)
            {
                signal(process.id, Signal::STOP);
            }
        }
        if stopped.len() == known {
            break;
        }
    }
    stopped.into_iter().for_each(|id| signal(id, Signal::KILL));
}

fn signal(id: i32, signal: Signal) {
    // The process may already have exited.
    let _ = Pid::from_raw(id).map(|pid| process::kill_process(pid, signal));
}

struct Process {
    id: i32,
    parent: i32,
    session: i32,
    threads: i32,
    own_ticks: u64,
    /// The CPU time of the children that it has waited for.
    reaped_ticks: u64,
    resident_pages: u64,
}

fn all_processes() -> impl Iterator<Item = Process> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The program's name comes first, in parentheses, and may hold any byte.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields = Vec::from_iter(str::from_utf8(after_name).ok()?.split_whitespace());
        // By the numbers that proc(5) gives the fields.
        let field = |number: usize| fields.get(number - 3)?.parse::<i64>().ok();
        Some(Process {
            id,
            parent: field(4)? as i32,
            session: field(6)? as i32,
            threads: field(20)? as i32,
            own_ticks: (field(14)? + field(15)?) as u64,
            reaped_ticks: (field(16)? + field(17)?) as u64,
            resident_pages: field(24)? as u64,
        })
    })
}
