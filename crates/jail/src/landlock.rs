//! Restricts file access with Landlock.
//!
//! In a sandbox, Landlock is a second line of defence behind the mounts. On the `landlock` runtime,
//! nothing else confines file access. [`behind_mounts`], [`alone`] and [`reading_only`] each build
//! the [`Rule`]s for one situation, and [`restrict`] enforces them.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, LandlockStatus, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use toolgate_protocol::handshake::Facility;
use toolgate_protocol::plan::{Access, Mount, Restriction, Source, View};

use crate::devices::DEVICES;
use crate::error::{Doing, Error};

/// The newest rights that we ask for. A kernel enforces those that it knows.
const NEWEST: ABI = ABI::V9;
/// Version 1 forbids every rename between folders, which breaks ordinary builds.
const OLDEST: ABI = ABI::V2;
/// The oldest version that is safe without mounts. Before version 3, Landlock lets a process
/// truncate any file that is visible and not on a read-only mount.
const OLDEST_ALONE: u32 = 3;

/// What a path, and all beneath it, may be used for.
pub(crate) type Rule<'a> = (&'a Path, BitFlags<AccessFs>);

/// Returns the version of Landlock in force.
pub(crate) fn restrict(rules: &[Rule]) -> Result<u32, Error> {
    let problem = match apply(rules) {
        Ok(LandlockStatus::Available { effective_abi, kernel_abi }) if effective_abi >= OLDEST => {
            return Ok(kernel_abi.unwrap_or(effective_abi as i32).unsigned_abs());
        }
        Ok(LandlockStatus::Available { .. }) => io::Error::other("this kernel's is too old"),
        Ok(LandlockStatus::NotEnabled) => io::Error::other("this kernel has it turned off"),
        Ok(LandlockStatus::NotImplemented) => io::Error::other("this kernel lacks it"),
        Err(cause) => io::Error::other(cause),
    };
    Err(problem).doing("use Landlock").map_err(|error| error.for_lack_of(Facility::Landlock))
}

/// Like [`restrict`], for a runtime where only Landlock confines file access.
pub(crate) fn restrict_alone(rules: &[Rule]) -> Result<u32, Error> {
    match restrict(rules)? {
        version @ OLDEST_ALONE.. => Ok(version),
        _ => Err(io::Error::other("before Linux 6.2 it lets a command empty any of your files"))
            .doing("rely on Landlock alone")
            .map_err(|error| error.for_lack_of(Facility::Landlock)),
    }
}

/// The rules for a sandbox, where every visible path was mounted on purpose.
pub(crate) fn behind_mounts(view: &View, restriction: Restriction) -> Vec<Rule<'_>> {
    let mut rules = kernel_files(&["/dev/pts"], restriction);
    if restriction < Restriction::ConfinedReads {
        rules.push((Path::new("/"), AccessFs::ReadDir.into()));
    }
    // A rule on a link would apply to its target.
    let mounts = view.mounts.iter().filter(|mount| !matches!(mount.source, Source::Link(_)));
    rules.extend(mounts.map(|mount| (mount.at.as_path(), rights(mount.access, restriction))));
    rules
}

/// The rules for a worker that sees the host's own file system. `/dev/pts` holds the user's other
/// terminals, so only the worker's own `terminal` is allowed.
pub(crate) fn alone<'a>(
    view: &'a View,
    terminal: Option<&'a Path>,
    restriction: Restriction,
) -> Vec<Rule<'a>> {
    let mut rules = kernel_files(&[], restriction);
    rules.extend(terminal.map(|path| (path, rights(Access::Write, restriction))));
    let rule = |mount: &'a Mount| Some((mount.host_path()?, rights(mount.access, restriction)));
    rules.extend(view.mounts.iter().filter_map(rule));
    rules
}

/// The rules for a read-only worker on a file system that toolgate did not lay out.
pub(crate) fn reading_only<'a>(folders: &[&'a Path]) -> Vec<Rule<'a>> {
    folders.iter().map(|&folder| (folder, rights(Access::Read, Restriction::ReadOnly))).collect()
}

fn kernel_files(more_devices: &[&'static str], restriction: Restriction) -> Vec<Rule<'static>> {
    if restriction == Restriction::ConfinedReads {
        return Vec::new();
    }
    let devices = DEVICES.iter().chain(more_devices).map(|&device| (device, Access::Write));
    let rule = |(path, access)| (Path::new(path), rights(access, restriction));
    devices.chain([("/proc", Access::Read)]).map(rule).collect()
}

fn rights(access: Access, restriction: Restriction) -> BitFlags<AccessFs> {
    match (access, restriction) {
        (Access::Write, Restriction::None) => AccessFs::from_all(NEWEST),
        // A socket that the user mounts is there to be connected to.
        _ => AccessFs::from_read(NEWEST) | AccessFs::ResolveUnix,
    }
}

fn apply(rules: &[Rule]) -> Result<LandlockStatus, RulesetError> {
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?;
    for &(path, rights) in rules {
        ruleset = ruleset.add_rules(path_beneath_rules([path], rights))?;
    }
    Ok(ruleset.restrict_self()?.landlock)
}
