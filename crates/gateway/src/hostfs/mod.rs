//! The only code that opens a workspace's files on the host.
//!
//! An agent may have written anything there: a link that leads out, a FIFO, a forged repository. So
//! every read of a file here is bounded and follows no link, and the planner must not take the result on
//! trust. [`untrusted`] has the basic operations, on which [`git`] and [`workspace`] build. Tools never
//! use this layer, because their file work goes through the worker.

pub(crate) mod git;
pub(crate) mod placeholder;
pub(crate) mod untrusted;
pub(crate) mod workspace;
