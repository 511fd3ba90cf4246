//! Runs the built-in tools, which `model::tools` declares.
//!
//! [`run`] hands parsed [`Arguments`] to the function for that tool. The function turns them into
//! operations for the worker, and the worker's answers into a [`Reply`].

mod exec;
mod files;
mod info;
mod process;
mod search;

pub(super) use exec::GRACE;

use std::sync::Arc;

use tokio::sync::mpsc;
use toolgate_protocol::call::Operation;

use crate::base::budget::Reservation;
use crate::base::error::ToolError;
use crate::model::call::Reply;
use crate::model::tools::Arguments;
use crate::runtime::{OperationContext, Runtime};

/// What a call brings besides its arguments.
pub(crate) struct Context {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) operation: OperationContext,
    pub(crate) wants_bytes: bool,
    pub(crate) wants_images: bool,
    pub(crate) live_output: Option<mpsc::Sender<String>>,
    pub(crate) memory: Reservation,
}

pub(crate) async fn run(arguments: Arguments, context: Context) -> Result<Reply, ToolError> {
    match arguments {
        Arguments::Read(lines) => files::read(lines, context).await,
        Arguments::Write(arguments) => files::write(arguments, context).await,
        Arguments::Edit(arguments) => files::edit(arguments, context).await,
        Arguments::Glob(arguments) => search::glob(arguments, context).await,
        Arguments::Grep(arguments) => search::grep(arguments, context).await,
        Arguments::Exec(arguments) => exec::run(arguments, context).await,
        Arguments::Process(arguments) => process::run(arguments, context).await,
        Arguments::Datetime(arguments) => info::datetime(arguments),
        Arguments::Info => info::describe(context).await,
    }
}

impl Context {
    async fn perform<Op: Operation>(&self, operation: Op) -> Result<Op::Answer, ToolError> {
        self.runtime.perform(&self.operation, operation).await
    }
}
