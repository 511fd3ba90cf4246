//! `toolgate doctor`: checks what works on this machine, and says how to fix the rest.
//!
//! It tests the sandbox, the toolchains and the limits by starting real runtimes.

mod apparmor;

use std::process::ExitCode;
use std::{fs, io};

use toolgate_gateway::config::SettingsLayer;
use toolgate_gateway::{
    Call, CallId, Caller, Gateway, GatewayConfig, Limits, Principal, RuntimeSpec, StartError,
    WorkspaceSpec, doctor_folder,
};
use toolgate_protocol::handshake::Facility;

use crate::output::report;
use crate::process::Outcome;

const TOOLCHAINS: [&str; 6] = ["git", "cargo", "python3", "node", "go", "cc"];
const APPARMOR_RESTRICTS: &str = "kernel/apparmor_restrict_unprivileged_userns";
const CLIENTS: [&str; 4] = ["docker", "podman", "ssh", "kubectl"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Install the AppArmor profile that Ubuntu needs for the sandbox; run it with sudo
    #[arg(long)]
    fix: bool,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let system = rustix::system::uname();
    let [release, machine] =
        [system.release(), system.machine()].map(|word| word.to_string_lossy());
    let version = env!("CARGO_PKG_VERSION");
    report::say(io::stdout(), format_args!("toolgate {version} on Linux {release} {machine}"));
    // Root is not restricted, so trying the sandbox as root would show nothing.
    if args.fix {
        let is_needed = setting_is(APPARMOR_RESTRICTS, "1");
        report::row(
            "fix",
            if is_needed {
                apparmor::install()?
            } else {
                "none: AppArmor is not in the way".into()
            },
        );
        return Ok(ExitCode::SUCCESS);
    }

    // The log lists a call that has no workspace under the current folder, which may be a project.
    // If the state folder is unusable, the start below reports that.
    if let Ok(folder) = doctor_folder() {
        std::env::set_current_dir(folder)?;
    }
    let sandbox = try_runtime(RuntimeSpec::Sandbox).await;
    let is_healthy = sandbox.is_ok();
    let best = match sandbox {
        Err(Some(Facility::Landlock)) => try_runtime(RuntimeSpec::Namespaces).await,
        Err(_) => try_runtime(RuntimeSpec::Landlock).await,
        works => works,
    };
    if let Ok((runtime, gateway)) = best {
        for program in TOOLCHAINS.into_iter().filter(|program| is_on_path(program)) {
            report::row(program, try_inside(&gateway, program).await?);
        }
        gateway.shut_down().await;
        report::row("limits", try_limits(runtime).await);
    }
    let found: Vec<_> = CLIENTS.into_iter().filter(|client| is_on_path(client)).collect();
    report::row("clients", if found.is_empty() { "none on PATH".into() } else { found.join(", ") });
    Ok(if is_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn bare(runtime: RuntimeSpec, limits: Limits) -> GatewayConfig {
    let (tools, workspace) = (vec!["exec".into()], WorkspaceSpec::None);
    SettingsLayer { tools, runtime: Some(runtime), workspace, limits, ..SettingsLayer::default() }
        .into()
}

/// Prints whether `runtime` starts. If it does not, returns what the machine lacks.
async fn try_runtime(runtime: RuntimeSpec) -> Result<(RuntimeSpec, Gateway), Option<Facility>> {
    let name = runtime.to_string();
    let gateway =
        Gateway::start(&bare(runtime.clone(), Limits::default())).await.map_err(|error| {
            report::row(&name, format_args!("FAILS: {}", error.message));
            report::row("fix", fix(&error));
            error.lacks
        })?;
    match gateway.agents()[0].reach().landlock_abi {
        Some(version) => report::row(&name, format_args!("works, with Landlock version {version}")),
        None => report::row(
            &name,
            "works, and is the default here. It has no --read-only or --confine-reads",
        ),
    }
    Ok((runtime, gateway))
}

async fn try_limits(runtime: RuntimeSpec) -> String {
    let limits = Limits { memory: Some(1 << 30), cpus: Some(1.0), pids: Some(256) };
    match Gateway::start(&bare(runtime, limits)).await {
        Ok(gateway) => {
            gateway.shut_down().await;
            "--memory, --cpus and --pids work".into()
        }
        Err(error) => format!("{}; {}", error.message, fix(&error)),
    }
}

fn setting_is(setting: &str, value: &str) -> bool {
    fs::read_to_string(format!("/proc/sys/{setting}")).is_ok_and(|found| found.trim() == value)
}

async fn try_inside(
    sandbox: &Gateway,
    program: &str,
) -> Result<String, Box<dyn std::error::Error>> {
    let command = format!("{program} {}", if program == "go" { "version" } else { "--version" });
    let params = [("command", command)].into_iter().collect();
    let call =
        Call::new(CallId::fresh(), Caller::new("doctor", Principal::User), "exec".into(), params);
    let output = sandbox.call(call).await?.await?.into_text();
    let first_line = output.lines().next().unwrap_or_default();
    Ok(match output.ends_with("[exit code: 0]") {
        true => format!("works inside: {first_line}"),
        false => format!("FAILS inside: {first_line}; show its folder with --mount"),
    })
}

fn is_on_path(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

fn fix(error: &StartError) -> &str {
    match error.lacks {
        Some(Facility::Namespaces) if setting_is("user/max_user_namespaces", "0") => {
            "user namespaces are off: sudo sysctl user.max_user_namespaces=15000"
        }
        Some(Facility::Namespaces) if setting_is("kernel/unprivileged_userns_clone", "0") => {
            "user namespaces are for root only: sudo sysctl kernel.unprivileged_userns_clone=1"
        }
        Some(Facility::Namespaces) if setting_is(APPARMOR_RESTRICTS, "1") => {
            "AppArmor restricts user namespaces: sudo $(command -v toolgate) doctor --fix"
        }
        Some(Facility::Namespaces) => {
            "something forbids user namespaces here, most likely a container or another sandbox \
             around toolgate: run it outside, or use --unsecure and rely on that one"
        }
        Some(Facility::Landlock) if error.message.contains("turned off") => {
            "add `landlock` to the lsm= list on the kernel's command line, and reboot"
        }
        Some(Facility::Landlock) => "use Linux 6.2 or later, built with CONFIG_SECURITY_LANDLOCK",
        Some(Facility::Seccomp) => "use a kernel built with CONFIG_SECCOMP_FILTER",
        None => error.hint.as_deref().unwrap_or("none known"),
    }
}
