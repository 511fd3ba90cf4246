//! The program that runs tools inside a runtime. Internal to toolgate: no stable interface.
//!
//! It is linked statically and embedded in `toolgate`. It reads a plan on stdin, confines itself,
//! and then serves calls over stdin and stdout until they close.

mod archive;
mod cancel;
mod delivery;
mod files;
mod globs;
mod guards;
mod network;
mod paths;
mod process;
mod search;
mod serve;
mod text;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::Access;
use rustix::stdio;
use toolgate_protocol::handshake::{GREETING, Ready, Unready, Verdict};
use toolgate_protocol::message;
use toolgate_protocol::plan::Plan;

use guards::{Breach, Guards};
use network::Network;
use paths::Folder;
use process::Processes;
use serve::Worker;

fn main() -> io::Result<()> {
    delivery::obey_arguments()?;
    let mut stdout = io::stdout();
    stdout.write_all(GREETING)?;
    stdout.flush()?;
    // Unbuffered, so that nothing after the plan is swallowed.
    let plan: Plan = message::read(File::from(stdio::stdin().try_clone_to_owned()?))?;

    let (worker, verdict): (_, Verdict) = match set_up(&plan) {
        Ok((worker, network, ready)) => (Some((worker, network)), Ok(ready)),
        Err(unready) => (None, Err(unready)),
    };
    message::write(&stdout, &verdict)?;
    stdout.flush()?;
    let Some((worker, network)) = worker else { std::process::exit(1) };

    let (input, output) = take_the_pipe()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(worker.serve(network, input, output));
    toolgate_jail::family::kill_descendants();
    // Dropping the runtime would wait for threads that may be stuck in a read.
    runtime.shutdown_background();
    served
}

fn set_up(plan: &Plan) -> Result<(Worker, Network, Ready), Unready> {
    let jail = toolgate_jail::enter(plan)?;
    let unready = |message, unmet| Unready { lacks: None, message, unmet };

    let guards = Guards::post(&jail.guards, jail.keeper).map_err(|breach| match &breach {
        Breach::Unmet(orders) => unready(breach.to_string(), orders.clone()),
        Breach::Failed(_) => unready(breach.to_string(), Vec::new()),
    })?;
    let mut variables = variables(plan);
    let network = Network::listen(plan.listeners.as_ref(), &mut variables)
        .map_err(|why| unready(why, Vec::new()))?;
    let processes = Processes::new(&variables, jail.cgroup, jail.terminal);
    let cwd = std::env::current_dir().map_err(|cause| unready(cause.to_string(), Vec::new()))?;
    let ready = Ready { cwd: paths::spell(&cwd), landlock_abi: jail.landlock_abi };
    let folder = Folder::new(cwd, processes.variable("HOME").map(Into::into));
    Ok((Worker::new(folder, processes, guards), network, ready))
}

fn variables(plan: &Plan) -> BTreeMap<String, OsString> {
    let mut variables = plan.env.clone();
    let is_writable = |home: OsString| rustix::fs::access(home, Access::WRITE_OK).is_ok();
    if let Some(spare) = &plan.spare_home
        && !std::env::var_os("HOME").is_some_and(is_writable)
    {
        variables.entry("HOME".into()).or_insert_with(|| spare.into());
    }
    variables
}

/// Moves the pipe to close-on-exec descriptors, where no command inherits it.
fn take_the_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let pipe = (stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?);
    stdio::dup2_stdin(io::stderr().as_fd())?;
    stdio::dup2_stdout(io::stderr().as_fd())?;
    Ok(pipe)
}
