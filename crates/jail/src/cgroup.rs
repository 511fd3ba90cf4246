//! Reads the worker's own resource limits and their counters, in either version of cgroups.
//!
//! A container engine drops a limit that the kernel lacks, with only a warning. So [`Cgroup::open`]
//! reads each limit back, and fails if one is not in force.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use toolgate_protocol::call::Resource;
use toolgate_protocol::plan::{Limits, Plan};

use crate::error::{Doing, Error};

/// The cgroup's event files. They are opened early, because confinement puts them out of reach.
pub struct Cgroup {
    memory_events: Option<File>,
    pids_events: Option<File>,
    /// Our own `oom_score_adj`, and its value.
    oom_score: Option<(File, String)>,
}

impl Cgroup {
    pub(crate) fn open(plan: &Plan) -> Result<Option<Self>, Error> {
        let Limits { memory, cpus, pids } = plan.limits;
        if plan.limits == Limits::default() {
            return Ok(None);
        }
        let open = |names: &[&str]| {
            let mut paths =
                names.iter().flat_map(|name| plan.cgroups.iter().map(move |at| at.join(name)));
            paths.find_map(|path| File::open(path).ok())
        };
        let number = |names: &[&str], word| {
            let text = read(&open(names)?)?;
            text.split_whitespace().nth(word)?.parse::<f64>().ok().filter(|&number| number > 0.0)
        };
        let quota = number(&["cpu.max", "cpu.cfs_quota_us"], 0);
        let period = number(&["cpu.max"], 1).or_else(|| number(&["cpu.cfs_period_us"], 0));
        confirm(
            "--memory",
            memory.map(|n| n as f64),
            number(&["memory.max", "memory.limit_in_bytes"], 0),
        )?;
        confirm("--cpus", cpus, quota.zip(period).map(|(quota, period)| quota / period))?;
        confirm("--pids", pids.map(|n| n as f64), number(&["pids.max"], 0))?;

        let path = "/proc/self/oom_score_adj";
        let oom_score =
            || File::options().write(true).open(path).ok().zip(fs::read_to_string(path).ok());
        Ok(Some(Self {
            memory_events: memory.and_then(|_| open(&["memory.events", "memory.oom_control"])),
            pids_events: pids.and_then(|_| open(&["pids.events"])),
            oom_score: memory.and_then(|_| oom_score()),
        }))
    }

    /// How often the kernel has killed or refused a process because `resource` reached its limit.
    pub fn times_exceeded(&self, resource: Resource) -> u64 {
        let (file, key) = match resource {
            Resource::Disk => return 0,
            Resource::Memory => (&self.memory_events, "oom_kill "),
            Resource::Processes => (&self.pids_events, "max "),
        };
        let text = file.as_ref().and_then(read).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix(key)?.parse().ok()).unwrap_or(0)
    }

    /// Runs `spawn` with the worker's OOM score raised. The child inherits the score, so when
    /// memory runs out, the kernel kills the child before the worker.
    pub fn with_high_oom_score<T>(&self, spawn: impl FnOnce() -> T) -> T {
        let Some((file, own)) = &self.oom_score else { return spawn() };
        let _ = file.write_at(b"1000", 0);
        let child = spawn();
        let _ = file.write_at(own.as_bytes(), 0);
        child
    }
}

fn confirm(flag: &str, asked: Option<f64>, found: Option<f64>) -> Result<(), Error> {
    // Engines round to their own units.
    match asked {
        Some(asked) if !found.is_some_and(|found| found <= asked * 1.01) => {
            let why = "the runtime did not set that limit. A rootless engine needs cgroups version 2, \
                with that controller delegated to you";
            Err(io::Error::other(why)).doing(format_args!("enforce {flag}"))
        }
        _ => Ok(()),
    }
}

fn read(file: &File) -> Option<String> {
    let mut buffer = [0; 512];
    let size = file.read_at(&mut buffer, 0).ok()?;
    String::from_utf8(buffer[..size].into()).ok()
}
