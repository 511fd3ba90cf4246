//! Turns a [`Plan`] into kernel confinement. Internal to toolgate: no stable API.
//!
//! [`enter`] splits the fresh worker in two. The parent stays behind as the *keeper*: it cleans up
//! after the child and, in a sandbox, is the one process that can still mount. The child confines
//! itself and goes on as the worker, starting commands with [`spawn::Command`].
//!
//! All of toolgate's `unsafe` code is here, in `sys`, [`spawn`] and [`renames`].

// The error type, shared constants and raw system calls.
mod devices;
mod error;
mod sys;

// Wrappers around kernel interfaces. None of them reads the plan.
pub mod family;
mod mount_api;
pub mod renames;
pub mod spawn;
mod terminal;

// One module for each kernel mechanism that confines the worker.
mod cgroup;
mod idmap;
mod landlock;
mod masks;
mod namespaces;
mod privileges;
mod seccomp;

// The sandbox's file system: building it at start-up, and adding masks to it later.
mod keeper;
mod mounts;

use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{self, DumpableBehavior, Signal};
use toolgate_protocol::plan::{Isolation, MaskRule, Plan, Purpose, Restriction, View};

pub use cgroup::Cgroup;
use error::Doing;
pub use error::Error;
pub use keeper::Keeper;
pub use masks::{holds, is_hidden, is_mount_point};
use seccomp::Namespaces;
pub use terminal::Pty;

/// The confinement that the calling process is now under.
#[derive(Default)]
pub struct Jail {
    /// Present where masks can be mounted.
    pub keeper: Option<Keeper>,
    /// Those of the plan's guards that are left for the worker to keep.
    pub mask_rules: Vec<MaskRule>,
    /// Present where the plan has limits.
    pub cgroup: Option<Cgroup>,
    /// A terminal opened beforehand, where none can be opened now.
    pub terminal: Option<Pty>,
    pub landlock_abi: Option<u32>,
}

/// Confines this process as `plan` says. It forks, so no other thread may exist yet.
///
/// On an error the process is half confined, and must only report it and exit.
pub fn enter(plan: &Plan) -> Result<Jail, Error> {
    // A descriptor that the user's shell left open would be a way around every mount.
    sys::close_inherited_descriptors();
    // Leaves the user's terminal. It fails only for a group leader, which a runtime made on purpose.
    let _ = process::setsid();

    let jail = match &plan.isolation {
        Isolation::Sandbox(view) => enter_sandbox(plan, view)?,
        Isolation::Landlock(view) => enter_landlock(plan, view)?,
        Isolation::Container(_) | Isolation::None => enter_as_found(plan)?,
    };
    // Commands run as the same user, and must not reach the pipe through /proc or ptrace.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).doing("shield the worker")?;
    if let Some(cwd) = &plan.cwd {
        let _ = plan.makes_cwd.then(|| std::fs::create_dir_all(cwd));
        process::chdir(cwd).doing(format_args!("enter {}", cwd.display()))?;
    }
    Ok(jail)
}

fn enter_sandbox(plan: &Plan, view: &View) -> Result<Jail, Error> {
    let disowned = idmap::disown(view);
    namespaces::create()?;
    let (keepers_end, workers_end) = UnixStream::pair().doing("connect to the keeper")?;
    // Only a child enters the new PID namespace. As its first process, it takes the rest with it.
    if let Some(worker) = sys::fork().doing("fork the worker")? {
        drop(workers_end);
        keeper::serve(worker, keepers_end, view);
    }
    drop(keepers_end);
    process::set_parent_process_death_signal(Some(Signal::KILL)).doing("follow the keeper")?;

    let cgroup = Cgroup::open(plan)?;
    let mask_rules = mounts::build(view, disowned, plan.limits.memory)?;
    privileges::drop_all()?;
    let landlock_abi = Some(landlock::restrict(&landlock::behind_mounts(view, plan.restriction))?);
    seccomp::restrict(Namespaces::Own, plan.restriction)?;
    Ok(Jail {
        keeper: Some(Keeper::new(workers_end)),
        mask_rules,
        cgroup,
        terminal: None,
        landlock_abi,
    })
}

fn enter_landlock(plan: &Plan, view: &View) -> Result<Jail, Error> {
    leave_a_keeper()?;
    let (cgroup, terminal) = (Cgroup::open(plan)?, Pty::open().ok());
    privileges::drop_all()?;
    let rules = landlock::alone(view, terminal.as_ref().map(Pty::path), plan.restriction);
    let landlock_abi = Some(landlock::restrict_alone(&rules)?);
    seccomp::restrict(Namespaces::Shared, plan.restriction)?;

    // A link stands in for a mount in the private home. Whatever the agent put in its way stays.
    for mount in &view.mounts {
        if let Some(source) = mount.host_path().filter(|source| *source != mount.at) {
            let _ = mount.at.parent().map(std::fs::create_dir_all);
            let _ = std::os::unix::fs::symlink(source, &mount.at);
        }
    }
    Ok(Jail { cgroup, terminal, landlock_abi, ..Jail::default() })
}

/// Whatever isolation there is, something else made. Only a restriction is ours to add.
fn enter_as_found(plan: &Plan) -> Result<Jail, Error> {
    leave_a_keeper()?;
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

/// Returns in the child.
fn leave_a_keeper() -> Result<(), Error> {
    family::adopt_orphans()?;
    if let Some(worker) = sys::fork().doing("fork the worker")? {
        keeper::outlive(worker);
    }
    family::adopt_orphans()
}
