//! Enforces a local worker's limits with a cgroup of its own, in version 1 or 2.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::Access;
use toolgate_protocol::plan::Limits;

use crate::base::error::StartError;
use crate::base::lease::Lease;

const ROOT: &str = "/sys/fs/cgroup";
const CPU_PERIOD_MICROS: f64 = 100_000.0;

/// Returns the cgroups' folders: a single one in version 2, and one for each controller in version 1.
pub(crate) fn create(limits: &Limits, lease: &Lease) -> Result<Vec<PathBuf>, StartError> {
    let quota = limits.cpus.map(|cpus| (cpus * CPU_PERIOD_MICROS) as u64);
    let wanted = [("memory", limits.memory), ("cpu", quota), ("pids", limits.pids)];
    let wanted: Vec<_> = wanted.into_iter().filter_map(|(name, n)| Some((name, n?))).collect();
    let controllers: Vec<_> = wanted.iter().map(|&(controller, _)| controller).collect();

    let mut folders = Vec::new();
    for (controller, amount) in wanted {
        let made = parent(controller, &controllers).and_then(|parent| {
            let folder = parent.join(lease.name());
            if !folders.contains(&folder) {
                folders.push(folder.clone());
                lease.record_cgroups(&folders)?;
                fs::create_dir(&folder)?;
            }
            limit(&folder, controller, amount)
        });
        made.map_err(|cause| {
            let flag = if controller == "cpu" { "cpus" } else { controller };
            StartError::new(format!("cannot enforce --{flag}: no cgroup can be made: {cause}"))
                .hint(
                    "start toolgate with `systemd-run --user --scope`, or use a container runtime",
                )
        })?;
    }
    Ok(folders)
}

pub(super) fn join(folders: &[PathBuf], pid: rustix::process::Pid) -> Result<(), StartError> {
    let add = |at: &PathBuf| fs::write(at.join("cgroup.procs"), pid.as_raw_nonzero().to_string());
    folders.iter().try_for_each(|at| add(at).map_err(StartError::cannot("join the cgroup", at)))
}

/// Finds where a cgroup with `controller` can be created. In version 2, that parent must delegate `all`
/// the controllers.
fn parent(controller: &str, all: &[&str]) -> io::Result<PathBuf> {
    let own = fs::read_to_string("/proc/self/cgroup")?;
    let path_for = |wanted: &str| {
        own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == wanted).then_some(path)
        })
    };
    if let Some(path) = path_for(controller) {
        return Ok(Path::new(ROOT).join(controller).join(path));
    }
    // In version 2 a cgroup that holds processes cannot have limited children, so look upwards.
    let delegates = |folder: &&Path| {
        let enabled = fs::read_to_string(folder.join("cgroup.subtree_control")).unwrap_or_default();
        all.iter().all(|wanted| enabled.split_whitespace().any(|name| name == *wanted))
            && rustix::fs::access(folder.join("cgroup.procs"), Access::WRITE_OK).is_ok()
    };
    let own = Path::new(ROOT).join(path_for("").unwrap_or_default());
    let found = own.ancestors().find(delegates).map(Path::to_owned);
    found
        .ok_or_else(|| io::Error::other(format!("the {controller} controller is not yours to use")))
}

fn limit(folder: &Path, controller: &str, amount: u64) -> io::Result<()> {
    let has = |name: &str| folder.join(name).exists();
    let set = |name: &str, value: u64| fs::write(folder.join(name), value.to_string());
    // Swap would let a command exceed the limit. Not every kernel accounts for swap, so its file may be
    // missing.
    let set_swap = |name, value| if has(name) { set(name, value) } else { Ok(()) };
    match controller {
        "memory" if has("memory.max") => {
            set("memory.max", amount).and(set_swap("memory.swap.max", 0))
        }
        "memory" => set("memory.limit_in_bytes", amount)
            .and(set_swap("memory.memsw.limit_in_bytes", amount)),
        "cpu" if has("cpu.max") => set("cpu.max", amount),
        "cpu" => set("cpu.cfs_quota_us", amount),
        _ => set("pids.max", amount),
    }
}
