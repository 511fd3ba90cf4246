//! Turns a [`Plan`] into kernel confinement. Internal to toolgate: no stable API.
//!
//! [`enter`] splits the fresh worker in two. The parent stays behind as the *keeper*: it cleans up
//! after the child and, in a sandbox, is the one process that can still mount. The child confines
//! itself and goes on as the worker, starting commands with [`spawn::Command`].
//!
//! All of toolgate's `unsafe` code is here, in `sys` and [`spawn`].

mod error;
pub mod family;
mod idmap;
mod keeper;
mod landlock;
mod masks;
mod mounts;
mod namespaces;
mod privileges;
mod seccomp;
pub mod spawn;
mod sys;

use std::os::unix::net::UnixStream;

use rustix::process::{self, DumpableBehavior, Signal};
use toolgate_protocol::plan::{Guard, Isolation, Plan, Restriction, View};

use error::Doing;
pub use error::Error;
pub use keeper::Keeper;
pub use masks::{Order, is_hidden, is_mount_point};

/// The confinement that the calling process is now under.
#[derive(Default)]
pub struct Jail {
    /// Present where masks can be mounted.
    pub keeper: Option<Keeper>,
    /// Those of the plan's guards that are left for the worker to keep.
    pub guards: Vec<Guard>,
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
        Isolation::None => enter_unconfined()?,
        Isolation::Sandbox(view) => enter_sandbox(view, plan.restriction)?,
    };
    // Commands run as the same user, and must not reach the pipe through /proc or ptrace.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).doing("shield the worker")?;
    if let Some(cwd) = &plan.cwd {
        process::chdir(cwd).doing(format_args!("enter {}", cwd.display()))?;
    }
    Ok(jail)
}

fn enter_unconfined() -> Result<Jail, Error> {
    family::adopt_orphans()?;
    if let Some(worker) = sys::fork().doing("fork the worker")? {
        keeper::outlive(worker);
    }
    family::adopt_orphans()?;
    Ok(Jail::default())
}

fn enter_sandbox(view: &View, restriction: Restriction) -> Result<Jail, Error> {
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

    let guards = mounts::build(view, disowned)?;
    privileges::drop_all()?;
    let landlock_abi = landlock::restrict(view, restriction)?;
    seccomp::restrict(restriction)?;
    Ok(Jail { keeper: Some(Keeper::new(workers_end)), guards, landlock_abi: Some(landlock_abi) })
}
