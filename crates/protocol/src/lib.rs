//! What the gateway and the worker say to each other. Internal to toolgate: no stable API.
//!
//! A runtime starts the worker and hands back its stdin and stdout. On those:
//!
//! 1. the gateway sends a [`plan::Plan`], and the worker answers whether it could apply the plan
//!    ([`handshake`]);
//! 2. from then on both ends speak [`pipe`] frames. Each call is one stream, which opens with a
//!    [`call::Call`] and is answered by [`call::Event`]s.
//!
//! The worker runs beside untrusted code, so everything that is decoded here is bounded in size.

// Encodings and socket helpers.
pub mod git_index;
pub mod message;
pub mod relative;
pub mod sockets;

// Wire types that the plan and the calls are built from.
mod exit;
pub mod launcher;
pub mod network;
pub mod sandbox;

// The stream multiplexer, the plan, and the wire types of the larger features.
pub mod background;
pub mod draft;
pub mod git;
pub mod pipe;
pub mod plan;
pub mod tracking;

// The files of skills, which must know what a mask looks like.
pub mod skills;

// The two phases of a connection: the handshake, and then calls.
pub mod call;
pub mod handshake;
