//! Speaks the protocol of Git LFS's custom transfer agents, one JSON object on each line.
//!
//! For each object, the agent starts itself again as an ordinary launcher, with the object's file as its stdin or
//! its stdout.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use serde_json::json;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    event: String,
    operation: String,
    remote: String,
    oid: String,
    size: u64,
    path: Option<PathBuf>,
}

pub(super) fn serve(launcher: &Path) -> io::Result<()> {
    let mut url = String::new();
    for line in io::stdin().lines() {
        let message: Message = serde_json::from_str(&line?)?;
        let (event, oid) = ("complete", &message.oid);
        let reply = match &*message.event {
            "init" => {
                let side = if message.operation == "upload" { "--push" } else { "--no-push" };
                url = ask_git(&["remote", "get-url", side, "--", &message.remote])
                    .unwrap_or(message.remote);
                json!({})
            }
            "upload" | "download" => {
                match transfer(launcher, url.trim_start_matches("toolgate::"), &message) {
                    Ok(path) => json!({"event": event, "oid": oid, "path": path}),
                    Err(why) => {
                        json!({"event": event, "oid": oid, "error": {"code": 1, "message": why.to_string()}})
                    }
                }
            }
            _ => break,
        };
        println!("{reply}");
    }
    Ok(())
}

/// Returns the object's file.
fn transfer(
    launcher: &Path,
    url: &str,
    Message { event, oid, size, path, .. }: &Message,
) -> io::Result<PathBuf> {
    let mut command = Command::new(launcher);
    command.args([event, url, oid, &size.to_string()]);
    let file = match path.as_ref().filter(|_| event == "upload") {
        Some(file) => {
            command.stdin(File::open(file)?).stdout(Stdio::null());
            file.clone()
        }
        None => {
            // Git LFS renames the file, so it must be on the repository's own mount.
            let folder = PathBuf::from(
                ask_git(&["rev-parse", "--path-format=absolute", "--git-common-dir"])
                    .unwrap_or_default(),
            )
            .join("lfs/tmp");
            fs::create_dir_all(&folder)?;
            let file = folder.join(format!("toolgate-{:x}", fastrand::u64(..)));
            command.stdin(Stdio::null()).stdout(File::create_new(&file)?);
            file
        }
    };
    let ended = command.output()?;
    match ended.status.success() {
        true => Ok(file),
        false => Err(io::Error::other(String::from_utf8_lossy(&ended.stderr).trim())),
    }
}

fn ask_git(args: &[&str]) -> Option<String> {
    let ended = Command::new(super::git::find()?).args(args).stdin(Stdio::null()).output().ok()?;
    ended.status.success().then(|| String::from_utf8_lossy(&ended.stdout).trim_end().into())
}
