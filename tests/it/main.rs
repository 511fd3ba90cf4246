//! Drives the real `toolgate` binary, in a cleared environment with a home of its own.
//!
//! `tools` is one suite that runs on every runtime. Tests that need more than Rust, a C compiler and
//! git are ignored here and run by `.ci/run`.

#[macro_use]
mod harness;

mod backends;
mod cli;
mod formats;
mod http;
mod landlock;
mod limits;
mod manual;
mod real_work;
mod run;
mod sandbox;
mod sandboxes;
mod tools;
