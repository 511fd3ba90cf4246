//! Turns a [`Plan`] into kernel confinement. Internal to toolgate: no stable API.
//!
//! [`enter`] forks the newly started worker. The parent becomes the *monitor*: it cleans up after
//! the child and, in a sandbox, is the only process that can still mount. The child confines
//! itself, gets a [`Jail`], and continues as the worker. The worker asks for masks through
//! [`Monitor`], and starts commands with [`spawn::Command`].
//!
//! All of toolgate's `unsafe` code is here, in `sys`, [`spawn`] and [`renames`].

// The error type, shared constants and raw system calls.
mod devices;
mod error;
mod sys;

// Wrappers around kernel interfaces. None of them reads the plan.
mod mount_api;
mod netlink;
pub mod process_tree;
pub mod renames;
pub mod spawn;
mod terminal;

// One module for each kernel mechanism that confines the worker, or that it needs when confined.
mod caches;
mod cgroup;
mod idmap;
mod landlock;
mod masks;
mod namespaces;
mod privileges;
mod redirect;
mod seccomp;
pub mod socket_lookup;

// The sandbox's file system: building it at start-up, and adding masks to it later.
mod monitor;
mod mounts;

use std::net::UdpSocket;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{self, DumpableBehavior, Signal};
use toolgate_protocol::network::NAME_SERVER;
use toolgate_protocol::plan::{Isolation, MaskRule, Plan, Purpose, Restriction, View};

pub use cgroup::Cgroup;
use error::Doing;
pub use error::Error;
pub use masks::{is_applied, is_hidden, is_mount_point, is_placeholder};
pub use monitor::Monitor;
use seccomp::Namespaces;
pub use sys::has_writers;
pub use sys::{shrink_heaps_eagerly, trim_heap, use_built_in_name_services};
pub use terminal::Pty;

/// The confinement that the calling process is now under.
#[derive(Default)]
pub struct Jail {
    /// Present where masks can be mounted.
    pub monitor: Option<Monitor>,
    /// The mask rules that the worker must enforce. Rules that an id-mapped mount enforces are left
    /// out.
    pub mask_rules: Vec<MaskRule>,
    /// Present where the plan has limits.
    pub cgroup: Option<Cgroup>,
    /// A terminal that was opened before confinement, on a runtime that cannot open one afterwards.
    pub terminal: Option<Pty>,
    /// The DNS port, if it was bound while the process still had the capability.
    pub name_server: Option<UdpSocket>,
    pub landlock_abi: Option<u32>,
}

/// Confines this process as `plan` says. It forks, so no other thread may exist yet.
///
/// After an error the process is only partly confined. It must report the error and exit.
pub fn enter(plan: &Plan) -> Result<Jail, Error> {
    // A descriptor that the user's shell left open would be a way around every mount.
    sys::close_inherited_descriptors();
    // Detach from the user's terminal. This fails only if the process is a group leader, in which
    // case the runtime made it one on purpose.
    let _ = process::setsid();

    let jail = match &plan.isolation {
        Isolation::Sandbox(view) => enter_sandbox(plan, view)?,
        Isolation::Landlock(view) => enter_landlock(plan, view)?,
        Isolation::Container(_) | Isolation::None => enter_existing(plan)?,
    };
    // Commands run as the same user, and must not reach the pipe through /proc or ptrace.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .doing("make the worker non-dumpable")?;
    if let Some(cwd) = &plan.cwd {
        process::chdir(cwd).doing(format_args!("enter {}", cwd.display()))?;
    }
    Ok(jail)
}

fn enter_sandbox(plan: &Plan, view: &View) -> Result<Jail, Error> {
    let idmapped = idmap::mounts_for(view);
    namespaces::create()?;
    let (monitors_end, workers_end) = UnixStream::pair().doing("connect to the monitor")?;
    // Only a child enters the new PID namespace. The child is PID 1 there, so when it exits, the
    // kernel kills every other process in the namespace.
    if let Some(worker) = sys::fork().doing("fork the worker")? {
        drop(workers_end);
        monitor::serve(worker, monitors_end, view);
    }
    drop(monitors_end);
    process::set_parent_process_death_signal(Some(Signal::KILL))
        .doing("set the parent-death signal")?;

    let cgroup = Cgroup::open(plan)?;
    let mask_rules = mounts::build(view, idmapped, plan.limits.memory)?;
    let name_server = plan.listeners.as_ref().and_then(|_| UdpSocket::bind(NAME_SERVER).ok());
    privileges::drop_all()?;
    // Only Landlock enforces a restriction, so a plan that has one cannot skip it.
    let landlock_abi = (!plan.skips_landlock || plan.restriction != Restriction::None)
        .then(|| landlock::restrict(&landlock::behind_mounts(view, plan.restriction)))
        .transpose()?;
    seccomp::restrict(Namespaces::Own, plan.restriction)?;
    Ok(Jail {
        monitor: Some(Monitor::new(workers_end)),
        mask_rules,
        cgroup,
        terminal: None,
        name_server,
        landlock_abi,
    })
}

fn enter_landlock(plan: &Plan, view: &View) -> Result<Jail, Error> {
    fork_under_monitor()?;
    let (cgroup, terminal) = (Cgroup::open(plan)?, Pty::open().ok());
    privileges::drop_all()?;
    let rules = landlock::alone(view, terminal.as_ref().map(Pty::path), plan.restriction);
    let landlock_abi = Some(landlock::restrict_alone(&rules)?);
    seccomp::restrict(Namespaces::Shared, plan.restriction)?;

    // This runtime cannot mount, so a symlink replaces each mount in the private home. If the agent
    // has already put something at that path, it is left alone.
    for mount in &view.mounts {
        if let Some(source) = mount.host_path().filter(|source| *source != mount.at) {
            let _ = mount.at.parent().map(std::fs::create_dir_all);
            let _ = std::os::unix::fs::symlink(source, &mount.at);
        }
    }
    Ok(Jail { cgroup, terminal, landlock_abi, ..Jail::default() })
}

/// For a container, a remote machine or the bare host. Any isolation already exists, so this adds
/// only the plan's [`Restriction`].
fn enter_existing(plan: &Plan) -> Result<Jail, Error> {
    fork_under_monitor()?;
    let mask_rules = plan.view().map(|view| view.mask_rules.clone()).unwrap_or_default();
    let mut jail = Jail { mask_rules, cgroup: Cgroup::open(plan)?, ..Jail::default() };
    let readable = match plan.restriction {
        Restriction::None => return Ok(jail),
        Restriction::ReadOnly => vec![Path::new("/")],
        Restriction::ConfinedReads => {
            let mounts = plan.view().into_iter().flat_map(|view| &view.mounts);
            let requested = mounts.filter(|mount| mount.purpose == Purpose::Requested);
            let workspace = plan.cwd.as_deref().unwrap_or(Path::new("."));
            requested.map(|mount| mount.at.as_path()).chain([workspace]).collect()
        }
    };
    jail.landlock_abi = Some(landlock::restrict(&landlock::reading_only(&readable))?);
    seccomp::restrict(Namespaces::Shared, plan.restriction)?;
    Ok(jail)
}

/// Forks, and returns only in the child. The parent becomes the monitor.
fn fork_under_monitor() -> Result<(), Error> {
    process_tree::adopt_orphans()?;
    if let Some(worker) = sys::fork().doing("fork the worker")? {
        monitor::clean_up_after(worker);
    }
    process_tree::adopt_orphans()
}
