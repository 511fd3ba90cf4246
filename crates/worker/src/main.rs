//! The program that runs tools inside a runtime. Internal to toolgate: no stable interface.
//!
//! The program is linked statically and embedded in `toolgate`. It reads a [`Plan`] on stdin,
//! confines itself, and builds a [`Worker`], which serves calls over stdin and stdout until they
//! close. When the program is started under the name of a plugin's tool, it acts as that tool's
//! launcher instead.

// Helpers for cancellation, inotify, globs, threads, stamps, bounded walks, temporary folders, text encodings, users and the use of the disk.
mod cancel;
mod disk;
mod entry_watch;
mod globs;
mod parallel;
mod stamp;
mod survey;
mod temporary;
mod text;
mod users;

// The paths that callers write, and the errors about them.
mod paths;

// Basic work on files, masks, connections and processes, and the launcher of plugin calls.
mod files;
mod hard_links;
mod launcher;
mod mask_rules;
mod network;
mod process;

// The layout of a git repository, which searches and tracking both need.
mod repository;

// Features that are built on the file operations and the mask rules.
mod delivery;
mod search;
mod skills;
mod tools_folder;
mod transfer;

// Change tracking and undo.
mod tracking;

// The request loop, which dispatches each call to a module above.
mod serve;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;

use rustix::fs::Access;
use rustix::stdio;
use toolgate_protocol::handshake::{GREETING, Readiness, Ready, Unready};
use toolgate_protocol::message;
use toolgate_protocol::plan::{DEFAULT_PATH, PATH_COPY_VARIABLE, Plan, Select};

use disk::Disk;
use mask_rules::{MaskEnforcer, MaskError};
use network::Network;
use paths::Folder;
use process::Processes;
use serve::{GatewayListeners, Worker};
use tools_folder::ToolsFolder;
use tracking::Tracking;

fn main() -> io::Result<()> {
    if launcher::is_chosen() {
        std::process::exit(launcher::main());
    }
    toolgate_jail::use_built_in_name_services();
    delivery::run_subcommand()?;
    let mut stdout = io::stdout();
    stdout.write_all(GREETING)?;
    stdout.flush()?;
    // Unbuffered, so that nothing after the plan is swallowed.
    let plan: Plan = message::read(File::from(stdio::stdin().try_clone_to_owned()?))?;

    let (worker, readiness): (_, Readiness) = match set_up(&plan) {
        Ok((worker, listeners, ready)) => (Some((worker, listeners)), Ok(ready)),
        Err(unready) => (None, Err(unready)),
    };
    message::write(&stdout, &readiness)?;
    stdout.flush()?;
    let Some((worker, listeners)) = worker else { std::process::exit(1) };

    let (input, output) = move_pipe_off_stdio()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(worker.serve(listeners, input, output));
    toolgate_jail::process_tree::kill_descendants();
    skills::remove_temporary();
    // Dropping the runtime would wait for threads that may be stuck in a read.
    runtime.shutdown_background();
    served
}

fn set_up(plan: &Plan) -> Result<(Worker, GatewayListeners, Ready), Unready> {
    let unready = |message, unmet| Unready { lacks: None, message, unmet };
    prepare_folders(plan).map_err(|why| unready(why, Vec::new()))?;
    let mut jail = toolgate_jail::enter(plan)?;
    // With no git, nothing here prunes worktrees, and a container need not restart for each new one.
    let has_git = has_git(plan);
    jail.mask_rules
        .retain(|rule| has_git || !matches!(rule.select, Select::UnseenWorktrees { .. }));

    let placeholders = plan.view().map(|view| view.placeholders.clone()).unwrap_or_default();
    let mask_rules = MaskEnforcer::new(&jail.mask_rules, placeholders, jail.monitor.clone())
        .map_err(|error| match &error {
            MaskError::Unmet(mounts) => unready(error.to_string(), mounts.clone()),
            MaskError::Failed(_) => unready(error.to_string(), Vec::new()),
        })?;
    let mut variables = variables(plan, has_git);
    let listen =
        |listeners| Network::listen(listeners, jail.name_server, jail.monitor, &mut variables);
    let mut network =
        plan.listeners.as_ref().map(listen).transpose().map_err(|why| unready(why, Vec::new()))?;
    let is_open = plan.listeners.as_ref().is_some_and(|listeners| listeners.is_open);
    let direct = network.as_mut().filter(|_| is_open).map(Network::open);
    let tools_folder = plan
        .tools_folder
        .as_ref()
        .map(|it| ToolsFolder::fill(it, plan.default_user.is_some()))
        .transpose();
    let tools_folder = tools_folder
        .map_err(|cause| unready(format!("cannot set the plugins up: {cause}"), Vec::new()))?;
    let mut for_tools = tools_folder
        .as_ref()
        .map(|tools_folder| tools_folder.variables(&variables))
        .unwrap_or_default();
    if let Some(script) = &plan.login_script
        && !variables.contains_key("BASH_ENV")
        && std::env::var_os("BASH_ENV").is_none()
    {
        let path = for_tools
            .get(OsStr::new("PATH"))
            .or(variables.get("PATH"))
            .cloned()
            .unwrap_or_else(|| search_path(plan));
        for_tools.extend([("BASH_ENV".into(), script.into()), (PATH_COPY_VARIABLE.into(), path)]);
    }
    let cwd = std::env::current_dir().map_err(|cause| unready(cause.to_string(), Vec::new()))?;
    if plan.empties_cwd {
        let refusal = |cause| {
            let why = format!("cannot delete the image's files in {}: {cause}", cwd.display());
            unready(format!("{why}. To use them, pass `workdir`"), Vec::new())
        };
        files::empty_folder(&cwd).map_err(refusal)?;
    }
    let disk = Disk::new(&cwd, &plan.disk);
    let processes = Processes::new(plan, &variables, for_tools, jail.cgroup, disk, jail.terminal);
    if !is_open {
        processes.offline_env.lock().clone_from(&plan.offline_env);
    }
    let holds_home =
        cwd.parent().is_none() || std::env::home_dir().is_some_and(|home| home.starts_with(&cwd));
    let tracking = Tracking::new(
        cwd.clone(),
        plan.view().map(|view| view.mask_rules.clone()).unwrap_or_default(),
    );
    let ready =
        Ready { cwd: paths::spell(&cwd), holds_home, landlock_abi: jail.landlock_abi, direct };

    let folder = Folder::new(cwd, processes.variable("HOME").map(Into::into));
    Ok((
        Worker::new(plan, folder, processes, mask_rules, tracking),
        GatewayListeners { network, tools_folder },
        ready,
    ))
}

fn prepare_folders(plan: &Plan) -> Result<(), String> {
    let cannot = |verb, path: &Path, cause| format!("cannot {verb} {}: {cause}", path.display());
    for folder in plan.root_folders.iter().filter(|folder| folder.exists()) {
        fs::set_permissions(folder, Permissions::from_mode(0o755))
            .map_err(|cause| cannot("protect", folder, cause))?;
    }
    let Some(cwd) = plan.cwd.as_ref().filter(|cwd| plan.makes_cwd && !cwd.exists()) else {
        return Ok(());
    };
    let owner = users::choose(None, plan.default_user.as_deref()).ok().flatten();
    let ids = owner.map(|user| (user.id.as_raw(), user.group.as_raw())).unzip();
    fs::create_dir_all(cwd)
        .and_then(|()| chown(cwd, ids.0, ids.1))
        .map_err(|cause| cannot("create", cwd, cause))
}

fn variables(plan: &Plan, has_git: bool) -> BTreeMap<String, OsString> {
    let mut variables = plan.env.clone();
    // An engine gives `/` to a user whom the image does not list.
    let is_usable =
        |home: OsString| home != "/" && rustix::fs::access(home, Access::WRITE_OK).is_ok();
    if let Some(spare) = &plan.spare_home
        && !std::env::var_os("HOME").is_some_and(is_usable)
    {
        variables.entry("HOME".into()).or_insert_with(|| spare.into());
    }
    if let Some(guard) = plan.git_guard.as_ref().filter(|_| has_git) {
        variables.insert("PATH".into(), [guard.as_os_str(), &search_path(plan)].join(":".as_ref()));
    }
    variables
}

fn search_path(plan: &Plan) -> OsString {
    plan.env
        .get("PATH")
        .cloned()
        .or_else(|| std::env::var_os("PATH"))
        .unwrap_or(DEFAULT_PATH.into())
}

fn has_git(plan: &Plan) -> bool {
    std::env::split_paths(&search_path(plan)).any(|folder| folder.join("git").is_file())
}

/// Moves the pipe to close-on-exec descriptors, where no command inherits it.
fn move_pipe_off_stdio() -> io::Result<(OwnedFd, OwnedFd)> {
    let pipe = (stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?);
    stdio::dup2_stdin(io::stderr().as_fd())?;
    stdio::dup2_stdout(io::stderr().as_fd())?;
    Ok(pipe)
}
