//! Learns about a workspace's repository without running git in it, since git would run the repository's
//! hooks and filters on the host.
//!
//! [`Repository`] finds the git folder, [`Folders`] adds those of its submodules, and [`TrackedFiles`]
//! reads the [`index`].

mod folders;
pub(crate) mod index;
mod repository;
mod tracked;

pub(crate) use folders::Folders;
pub(crate) use repository::{Repository, worktree_was_temporary};
pub(crate) use tracked::{TrackedFiles, is_in_index};
