//! Ubuntu 23.10 and later let a program make user namespaces only if an AppArmor profile says so.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Command;

const PROFILE: &str = "/etc/apparmor.d/toolgate";
/// By full path, since this runs as root, and root's PATH may lack it or hold the user's folders.
const PARSERS: [&str; 2] = ["/usr/sbin/apparmor_parser", "/sbin/apparmor_parser"];

/// Installs and loads a profile for this very binary. The worker inherits it.
pub(crate) fn install() -> Result<String, Box<dyn Error>> {
    let program = std::env::current_exe()?.canonicalize()?;
    let parser = PARSERS
        .iter()
        .find(|path| Path::new(path).exists())
        .ok_or("apparmor_parser is not installed")?;
    let profile = profile(&program)?;
    // It may be a link to the package's own.
    let _ = fs::remove_file(PROFILE);
    fs::write(PROFILE, profile).map_err(|cause| {
        format!(
            "cannot write {PROFILE}: {cause}\nhint: run `sudo {} doctor --fix`",
            program.display()
        )
    })?;
    let loaded = Command::new(parser).args(["--replace", PROFILE]).output()?;
    if !loaded.status.success() {
        // A profile that does not load would fail every later reload of them all.
        fs::remove_file(PROFILE)?;
        return Err(format!(
            "AppArmor refused the profile: {}",
            String::from_utf8_lossy(&loaded.stderr)
        )
        .into());
    }
    Ok(format!("installed {PROFILE} for {}", program.display()))
}

/// It confines nothing: its one purpose is the `userns` rule.
fn profile(program: &Path) -> Result<String, String> {
    // In a profile these would be a pattern, and grant the right to other programs too.
    let is_plain =
        |path: &&str| !path.contains(|c: char| c.is_control() || "\"\\*?[]{}^@".contains(c));
    let path = program
        .to_str()
        .filter(is_plain)
        .ok_or("move toolgate to a path without special characters")?;
    Ok(include_str!("../../../packaging/apparmor").replace("/usr/bin/toolgate", path))
}
