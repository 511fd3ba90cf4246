//! The only code that opens a workspace's files on the host.
//!
//! An agent may have written anything there: a link that leads out, a FIFO, a forged repository. So every
//! read here is bounded and follows no link, and what it finds is a claim for the planner to weigh.
//! [`untrusted`] has the basic operations, on which [`git`] and [`workspace`] build. Tools never use this
//! layer, because their file work goes through the worker.

pub(crate) mod git;
pub(crate) mod untrusted;
pub(crate) mod workspace;
