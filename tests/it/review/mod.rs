//! Reviewing what calls did: sessions, one diff for many calls, and undoing a part of them.

mod diff;
mod partial_undo;
mod sessions;
