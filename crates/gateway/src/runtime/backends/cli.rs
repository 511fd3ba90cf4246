//! Runs the command-line clients of Docker, Podman, ssh and Kubernetes.
//!
//! toolgate uses these programs rather than their APIs, so that the user's contexts, keys and auth
//! plugins apply.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use tokio::process::Command;

use crate::base::error::StartError;
use crate::base::process::{self, Cleanup};
use crate::hostfs::untrusted::Route;

/// A program, and the arguments that every use of it starts with.
#[derive(Clone)]
pub(super) struct Cli {
    name: &'static str,
    program: PathBuf,
    args: Vec<OsString>,
    /// The variables that the program does not inherit.
    unset: Vec<String>,
}

impl Cli {
    /// `writable` holds the folders of this machine that the agent can write.
    pub(super) fn find(name: &'static str, writable: &[PathBuf]) -> Result<Self, StartError> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(name));
        let found =
            candidates.find(|file| file.is_file()).and_then(|f| std::path::absolute(f).ok());
        let program = found.ok_or_else(|| {
            StartError::new(format!("{name} is not installed, or not on PATH"))
                .hint("install it, or use another runtime")
        })?;
        if Route::outside(&program, writable).is_none() {
            let message = format!("{name} is {}, which the agent can write", program.display());
            return Err(StartError::new(message).hint("take that folder off PATH"));
        }
        Ok(Self { name, program, args: Vec::new(), unset: Vec::new() })
    }

    pub(super) fn with(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let mut longer = self.clone();
        longer.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        longer
    }

    pub(super) fn without_variables(self, names: impl IntoIterator<Item = String>) -> Self {
        Self { unset: names.into_iter().collect(), ..self }
    }

    /// The command gets its own process group, so that Ctrl-C reaches only toolgate, which then shuts
    /// down in order.
    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args).current_dir("/").process_group(0);
        self.unset.iter().for_each(|name| _ = command.env_remove(name));
        command
    }

    /// Runs the command to its end, and returns its stdout. An error reads "cannot `step`: ...".
    pub(super) async fn run(&self, step: &str, input: &[u8]) -> Result<String, StartError> {
        let failed = |why: &str| StartError::new(format!("cannot {step}: {}", why.trim()));
        let output = process::output(&mut self.command(), input, Cleanup::Kill).await;
        let output = output.map_err(|cause| failed(&cause.to_string()))?;
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        // Docker reports some failures on stdout.
        match [stderr.trim(), stdout.trim()].into_iter().find(|text| !text.is_empty()) {
            _ if output.status.success() => Ok(stdout.to_string()),
            Some(why) => Err(failed(&format!("{why:.2000}"))),
            None => Err(failed(&format!("{} ended with {}", self.name, output.status))),
        }
    }
}
