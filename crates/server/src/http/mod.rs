//! HTTP plumbing that knows no route and no key.
//!
//! [`listen`] binds the socket, [`connection`] serves each client within its limits, [`body`] reads and
//! parses request bodies, and [`ApiError`] is the reply to a request that fails. [`Shutdown`] ends
//! long-lived responses when the server stops.

pub(crate) mod body;
pub(crate) mod connection;
mod error;
pub(crate) mod headers;
pub(crate) mod listen;
mod pace;
mod shutdown;

pub(crate) use error::ApiError;
pub(crate) use shutdown::Shutdown;
