//! The parts that every other layer builds on: errors, call ids, toolgate's own folders and databases,
//! secrets, text, the memory budget, and the supervisor of host processes.

pub mod budget;
pub(crate) mod call_id;
pub mod database;
pub(crate) mod error;
pub(crate) mod identity;
pub(crate) mod ini;
pub mod json;
pub mod keys;
pub(crate) mod lease;
pub(crate) mod paths;
pub mod printable;
pub mod process;
pub(crate) mod scrubber;
pub(crate) mod secrets;
pub(crate) mod state;
pub mod text;
pub mod time_arg;
pub(crate) mod variables;
pub(crate) mod withheld;
