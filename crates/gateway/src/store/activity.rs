//! Records when an agent could write each folder of the host.
//!
//! A file's change time cannot be forged. So if that time lies in none of these periods, no agent made the
//! file as it is now. A runtime marks its periods through an [`ActivityLog`], and planning asks a [`PastActivity`].
//!
//! Each folder has one text file in `activity/`. The first line is the format's number. Each later line is
//! `+ ID TIME`, where a period begins, or `- ID TIME`, where it ends, with times in nanoseconds since 1970.
//! Every runtime that may append to the file holds a shared lock on it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, clock_gettime};

use crate::base::state::{self, name_for};

const FOLDER: &str = "activity";
const HEADER: &str = "1\n";
/// With more periods than this, a file's older half is merged into one period.
const MAX_PERIODS: usize = 2048;
/// The end of a period that has not ended.
const OPEN: i64 = i64::MAX;

type Period = (i64, i64);

/// The time that a file would get if it changed now, or a little earlier.
pub(crate) fn file_time() -> i64 {
    nanoseconds(ClockId::RealtimeCoarse)
}

fn nanoseconds(clock: ClockId) -> i64 {
    let now = clock_gettime(clock);
    now.tv_sec * 1_000_000_000 + now.tv_nsec
}

/// The past periods of all folders. Each file is read when a question first needs it.
pub(crate) struct PastActivity {
    folder: PathBuf,
    periods: RefCell<HashMap<PathBuf, Vec<Period>>>,
}

impl PastActivity {
    pub(crate) fn new(state_root: &Path) -> Self {
        Self { folder: state_root.join(FOLDER), periods: RefCell::default() }
    }

    /// Whether an agent could write `path`, or a folder around it, at some time from `from` to `to`.
    pub(crate) fn could_write(&self, path: &Path, from: i64, to: i64) -> bool {
        path.ancestors().any(|folder| self.was_given(folder, from, to))
    }

    /// As [`Self::could_write`], but counts only the agents that were given exactly `path`.
    pub(crate) fn was_given(&self, path: &Path, from: i64, to: i64) -> bool {
        let read = || {
            let file = File::open(self.folder.join(name_for(path)))?;
            file.lock_shared()?;
            io::read_to_string(file)
        };
        let mut known = self.periods.borrow_mut();
        let periods = known.entry(path.into()).or_insert_with(|| match read() {
            Ok(text) => parse(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(_) => vec![(0, OPEN)],
        });
        periods.iter().any(|&(start, end)| start <= to && from <= end)
    }
}

/// One runtime's access to the files of the folders that its agent can write.
pub(crate) struct ActivityLog {
    id: u64,
    files: Vec<File>,
}

impl ActivityLog {
    pub(crate) fn open(state_root: &Path, writable: &[PathBuf]) -> io::Result<Self> {
        let folder = state_root.join(FOLDER);
        state::create_private(&folder)?;
        let open = |path: &PathBuf| {
            let file = OpenOptions::new()
                .read(true)
                .append(true)
                .create(true)
                .open(folder.join(name_for(path)))?;
            if file.try_lock().is_ok() {
                compact(&file)?;
            }
            file.lock_shared()?;
            // A reader's lock may have kept this runtime from compacting a new file.
            if file.metadata()?.len() == 0 {
                (&file).write_all(HEADER.as_bytes())?;
            }
            io::Result::Ok(file)
        };
        Ok(Self {
            id: fastrand::u64(..),
            files: writable.iter().map(open).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn begin(&self) -> io::Result<()> {
        self.append('+', file_time())
    }

    /// Call this only once nothing of the agent's is running.
    pub(crate) fn end(&self) -> io::Result<()> {
        self.append('-', nanoseconds(ClockId::Realtime))
    }

    fn append(&self, sign: char, time: i64) -> io::Result<()> {
        let line = format!("{sign} {:x} {time}\n", self.id);
        self.files.iter().try_for_each(|mut file| file.write_all(line.as_bytes()))
    }
}

/// Ends the periods of runtimes that have died, and bounds the file's size. No other runtime may have the
/// file open.
fn compact(mut file: &File) -> io::Result<()> {
    let text = io::read_to_string(file)?;
    let mut periods = parse(&text);
    if !text.is_empty()
        && periods.len() <= MAX_PERIODS
        && periods.iter().all(|&(_, end)| end != OPEN)
    {
        return Ok(());
    }
    let now = nanoseconds(ClockId::Realtime);
    periods.iter_mut().for_each(|(_, end)| *end = now.min(*end));
    if periods.len() > MAX_PERIODS {
        let older = periods.drain(..periods.len() - MAX_PERIODS / 2);
        let merged = older.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1)));
        periods.splice(..0, merged);
    }
    let lines: String =
        periods.iter().map(|(start, end)| format!("+ 0 {start}\n- 0 {end}\n")).collect();
    file.set_len(0)?;
    file.write_all([HEADER, &lines].concat().as_bytes())
}

/// A file that is damaged, or of a later format, counts as one period that covers all time.
fn parse(text: &str) -> Vec<Period> {
    let periods = || {
        let (mut periods, mut open) = (Vec::new(), HashMap::new());
        // Two runtimes may both have written the header.
        for line in text.strip_prefix(HEADER)?.lines().filter(|line| *line != HEADER.trim()) {
            let [sign, id, time] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let time = time.parse().ok()?;
            match sign {
                "+" => drop(open.entry(id).or_insert(time)),
                _ => periods.extend(open.remove(id).map(|start| (start, time))),
            }
        }
        periods.extend(open.into_values().map(|start| (start, OPEN)));
        Some(periods)
    };
    if text.is_empty() { Vec::new() } else { periods().unwrap_or(vec![(0, OPEN)]) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_reads_as_periods_and_anything_else_as_all_time() {
        for (text, periods) in [
            ("1\n+ a 10\n+ b 15\n- a 20\n", vec![(10, 20), (15, OPEN)]),
            ("1\n1\n", vec![]),
            ("1\n+ a", vec![(0, OPEN)]),
            ("2\n", vec![(0, OPEN)]),
        ] {
            assert_eq!(parse(text), periods, "{text}");
        }
    }

    #[test]
    fn a_period_ends_with_its_runtime_and_no_period_is_forgotten() {
        let (state, project) = (tempfile::tempdir().unwrap(), [PathBuf::from("/project")]);
        let open = || ActivityLog::open(state.path(), &project).unwrap();
        let could_write = |path: &str, time| {
            PastActivity::new(state.path()).could_write(path.as_ref(), time, time)
        };
        let (crashing, far_future) = (open(), OPEN - 1);
        crashing.begin().unwrap();
        let during = nanoseconds(ClockId::Realtime);
        drop(open());
        assert!(could_write("/project/a", far_future), "its runtime is alive");
        drop(crashing);

        let next = open();
        (0..=MAX_PERIODS).for_each(|_| next.begin().and(next.end()).unwrap());
        drop(next);
        drop(open());
        assert!(could_write("/project/a", during));
        assert!(!could_write("/project/a", far_future) && !could_write("/other", during));
    }
}
