//! Landlock: a second wall behind the mounts, and the one that `--read-only` rests on.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, LandlockStatus, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use toolgate_protocol::handshake::Facility;
use toolgate_protocol::plan::{Access, Restriction, Source, View};

use crate::error::{Doing, Error};
use crate::mounts::DEVICES;

/// The newest rights that we ask for. A kernel enforces those that it knows.
const NEWEST: ABI = ABI::V9;
/// Version 1 forbids every rename between folders, which no build survives.
const OLDEST: ABI = ABI::V2;

/// Returns the version of Landlock in force.
pub(crate) fn restrict(view: &View, restriction: Restriction) -> Result<u32, Error> {
    let problem = match apply(&rules(view, restriction)) {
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

type Rule<'a> = (&'a Path, BitFlags<AccessFs>);

fn rules(view: &View, restriction: Restriction) -> Vec<Rule<'_>> {
    // A socket that the user mounts is there to be connected to.
    let read = AccessFs::from_read(NEWEST) | AccessFs::ResolveUnix;
    let write = if restriction == Restriction::None { AccessFs::from_all(NEWEST) } else { read };

    let mut rules = Vec::new();
    if restriction < Restriction::ConfinedReads {
        rules.extend([(Path::new("/"), AccessFs::ReadDir.into()), (Path::new("/proc"), read)]);
        rules.extend(DEVICES.iter().chain(&["/dev/pts"]).map(|device| (Path::new(device), write)));
    }
    // A rule on a link would apply to its target.
    let mounts = view.mounts.iter().filter(|mount| !matches!(mount.source, Source::Link(_)));
    rules.extend(mounts.map(|mount| match mount.access {
        Access::Read => (mount.at.as_path(), read),
        Access::Write => (mount.at.as_path(), write),
    }));
    rules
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
