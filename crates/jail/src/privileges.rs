//! Gives up the capabilities that came with the user namespace, or with being root.

use rustix::io::Errno;
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use crate::error::{Doing, Error};

pub(crate) fn drop_all() -> Result<(), Error> {
    thread::set_no_new_privs(true).doing("forbid new privileges")?;
    // Root would get the bounding set back at its next exec.
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            // Past the last capability that this kernel knows.
            Err(Errno::INVAL) => break,
            // An ordinary user has no capabilities to drop, and `no_new_privs` stops the user from
            // gaining any.
            Err(Errno::PERM) => break,
            dropped => dropped.doing("empty the bounding set")?,
        }
    }
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, sets).doing("drop capabilities")
}
