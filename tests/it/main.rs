//! Drives the real `toolgate` binary, in a cleared environment with a home of its own.
//!
//! `tools` is one suite that runs on every runtime. Tests that need more than Rust, a C compiler and
//! git are ignored here and run by `.ci/run`.

#[macro_use]
mod harness;

mod agents;
mod approvals;
mod backends;
mod bounds;
mod chat;
mod cli;
mod config;
mod drafts;
mod explain;
mod formats;
mod guides;
mod http;
mod importing;
mod journal;
mod landlock;
mod launch;
mod layers;
mod limits;
mod manual;
mod mcp;
mod monitoring;
mod network;

mod plugins;
mod projects;
mod real_work;
mod review;
mod rules;
mod run;
mod sandbox;
mod sandboxes;
mod skills;
mod soak;
mod tools;
mod undo;
mod upgrading;
mod without_landlock;
