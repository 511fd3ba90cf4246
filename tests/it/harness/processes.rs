//! Watching, from the host, the processes that a test started.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// The limit only turns a hang into a failure; it measures nothing.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub(crate) fn kill(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub(crate) fn is_alive(pid: u32) -> bool {
    state_and_parent(pid).is_some_and(|(state, _)| state != "Z")
}

pub(crate) fn is_child(pid: u32, of: u32) -> bool {
    state_and_parent(pid).is_some_and(|(_, parent)| parent == of)
}

/// Parents come before their children: under a gateway, the monitor, the worker, then commands.
pub(crate) fn descendants(root: u32) -> Vec<u32> {
    let ids = fs::read_dir("/proc").unwrap().flatten();
    let ids = ids.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let parents: Vec<(u32, u32)> =
        ids.filter_map(|id| Some((id, state_and_parent(id)?.1))).collect();
    let (mut family, mut next) = (vec![root], 0);
    while let Some(&member) = family.get(next) {
        family.extend(parents.iter().filter(|(_, parent)| *parent == member).map(|(id, _)| id));
        next += 1;
    }
    family.split_off(1)
}

fn state_and_parent(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit(')').next()?.split_whitespace();
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}

/// A figure from a file in `/proc`. A worker's can be read only as root.
pub(crate) fn kilobytes(file: &str, key: &str) -> u64 {
    figure(&fs::read_to_string(file).unwrap(), key)
}

pub(super) fn figure(text: &str, key: &str) -> u64 {
    let line = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
