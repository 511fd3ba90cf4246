//! Every finding comes from starting a real runtime and running something in it.

use std::fs;
use std::io;
use std::process::ExitCode;

use toolgate_gateway::{Call, CallId, Gateway, RuntimeSpec, Settings, StartError, WorkspaceSpec};
use toolgate_protocol::handshake::Facility;

use super::Outcome;
use crate::report;

const TOOLCHAINS: [&str; 6] = ["git", "cargo", "python3", "node", "go", "cc"];

pub(crate) async fn main() -> Outcome {
    let system = rustix::system::uname();
    let [release, machine] =
        [system.release(), system.machine()].map(|word| word.to_string_lossy());
    let version = env!("CARGO_PKG_VERSION");
    report::say(io::stdout(), format_args!("toolgate {version} on Linux {release} {machine}"));

    let settings = Settings {
        tools: vec!["exec".into()],
        runtime: Some(RuntimeSpec::Sandbox),
        workspace: WorkspaceSpec::None,
        ..Settings::default()
    };
    let sandbox = match Gateway::start(&settings).await {
        Ok(sandbox) => sandbox,
        Err(error) => {
            report::row("sandbox", format_args!("FAILS: {}", error.message));
            report::row("fix", fix(&error));
            return Ok(ExitCode::FAILURE);
        }
    };
    let landlock = sandbox.reach().landlock_abi.unwrap_or_default();
    report::row("sandbox", format_args!("works: namespaces, Landlock version {landlock}, seccomp"));
    for program in TOOLCHAINS.into_iter().filter(|program| is_on_path(program)) {
        report::row(program, try_inside(&sandbox, program).await?);
    }
    sandbox.shut_down().await;
    Ok(ExitCode::SUCCESS)
}

async fn try_inside(
    sandbox: &Gateway,
    program: &str,
) -> Result<String, Box<dyn std::error::Error>> {
    let command = format!("{program} {}", if program == "go" { "version" } else { "--version" });
    let params = [("command", command)].into_iter().collect();
    let output =
        sandbox.call(Call::new(CallId::fresh(), "exec".into(), params))?.await?.into_text();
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
    let is = |setting: &str, value| {
        fs::read_to_string(format!("/proc/sys/{setting}")).is_ok_and(|found| found.trim() == value)
    };
    match error.lacks {
        Some(Facility::Namespaces) if is("user/max_user_namespaces", "0") => {
            "user namespaces are off: sudo sysctl user.max_user_namespaces=15000"
        }
        Some(Facility::Namespaces) if is("kernel/unprivileged_userns_clone", "0") => {
            "user namespaces are for root only: sudo sysctl kernel.unprivileged_userns_clone=1"
        }
        Some(Facility::Namespaces) if is("kernel/apparmor_restrict_unprivileged_userns", "1") => {
            "AppArmor restricts user namespaces: give toolgate a profile with the `userns` rule"
        }
        Some(Facility::Namespaces) => {
            "something forbids user namespaces here, most likely a container or another sandbox \
             around toolgate: run it outside, or use --unsecure and rely on that one"
        }
        Some(Facility::Landlock) => "use Linux 5.19 or later, with `landlock` in its lsm= list",
        Some(Facility::Seccomp) => "use a kernel built with CONFIG_SECCOMP_FILTER",
        None => error.hint.as_deref().unwrap_or("none known"),
    }
}
