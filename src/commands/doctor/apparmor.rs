//! Installs toolgate's AppArmor profile, for `doctor --fix`.
//!
//! Ubuntu 23.10 and later let a program create user namespaces only if its profile allows that.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;

const PROFILE: &str = "/etc/apparmor.d/toolgate";
/// These are full paths, since this runs as root, whose PATH may lack the parser or hold the user's
/// folders.
const PARSERS: [&str; 2] = ["/usr/sbin/apparmor_parser", "/sbin/apparmor_parser"];

/// Installs and loads a profile for this very binary. The worker inherits it.
pub(crate) fn install() -> Result<String, Box<dyn Error>> {
    let program = std::env::current_exe()?.canonicalize()?;
    let parser = PARSERS
        .iter()
        .find(|path| Path::new(path).exists())
        .ok_or("apparmor_parser is not installed")?;
    let profile = profile(&program)?;
    // Remove the old file first: it may be a link to the package's profile, which must not be
    // overwritten.
    let _ = fs::remove_file(PROFILE);
    fs::write(PROFILE, profile).map_err(|cause| {
        format!(
            "cannot write {PROFILE}: {cause}\nhint: run `sudo {} doctor --fix`",
            program.display()
        )
    })?;
    let loaded = Command::new(parser).args(["--replace", PROFILE]).output()?;
    if !loaded.status.success() {
        // A profile that does not load would make every later reload of AppArmor's profiles fail.
        fs::remove_file(PROFILE)?;
        return Err(format!(
            "AppArmor refused the profile: {}",
            String::from_utf8_lossy(&loaded.stderr)
        )
        .into());
    }
    Ok(format!("installed {PROFILE} for {}", program.display()))
}

/// The profile confines nothing. Its only purpose is the `userns` rule.
fn profile(program: &Path) -> Result<String, String> {
    // In a profile, these characters would form a pattern, and grant the right to other programs too.
    let is_plain =
        |path: &&str| !path.contains(|c: char| c.is_control() || "\"\\*?[]{}^@".contains(c));
    let path = program
        .to_str()
        .filter(is_plain)
        .ok_or("move toolgate to a path without special characters")?;
    Ok(include_str!("../../../packaging/apparmor").replace("/usr/bin/toolgate", path))
}
