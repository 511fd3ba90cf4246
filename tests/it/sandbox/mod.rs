//! What the native sandbox keeps out, and what works in it.
//!
//! Each denial first shows the same action succeeding where it is allowed.

mod advice;
mod caches;
mod claude_code;
mod frozen;
mod git;
mod git_work;
mod hiding;
mod isolation;
mod mounts;
mod read_only;
mod syscalls;
mod toolchains;
mod trust;
