//! `toolgate serve`: serves HTTP, MCP and the web UI until a signal arrives or the model fails to load.

use std::io;
use std::process::ExitCode;

use crate::drafting;
use crate::flags::logging::LogFlags;
use crate::flags::model::ModelArgs;
use crate::flags::runtime::RuntimeFlags;
use crate::flags::server::HttpFlags;
use crate::output::progress;
use crate::process::Outcome;
use crate::process::signals::stop_signal;
use crate::serving::{self, Started};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    runtime: RuntimeFlags,

    #[command(flatten)]
    http: HttpFlags,

    #[command(flatten)]
    model: ModelArgs,

    #[command(flatten)]
    logs: LogFlags,

    /// Stop when stdin closes, so that the server never outlives the program that started it
    #[arg(long, help_heading = "Server")]
    stop_with_stdin: bool,
}

pub(crate) async fn main(args: Args) -> Outcome {
    let _logging = args.logs.start();
    let (signal, stop_with_stdin) = (stop_signal()?, args.stop_with_stdin);
    let mut stop = Box::pin(async {
        tokio::select! {
            () = signal => {}
            () = end_of_stdin(), if stop_with_stdin => {}
        }
    });
    // If a signal cancels the start, dropping the future removes what it had created.
    let Started { chat, server } = tokio::select! {
        started = serving::start(Some(args.http), args.model, args.runtime) => started?,
        () = &mut stop => return Ok(ExitCode::SUCCESS),
    };
    let (drafts, mut failure) = (drafting::announce(&chat.gateway), None);
    let until = async {
        tokio::select! {
            () = stop => {}
            Err(why) = progress::await_model(&chat.models) => failure = Some(why),
        }
    };
    server.expect("it was asked for").serve(chat.clone(), until).await;
    drafting::finish(drafts, false).await;
    failure.map_or(Ok(ExitCode::SUCCESS), |why| Err(why.into()))
}

/// A thread of its own reads, since tokio's reading of stdin would hold up the exit after a signal.
async fn end_of_stdin() {
    let (sender, ended) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| sender.send(io::copy(&mut io::stdin(), &mut io::sink())));
    let _ = ended.await;
}
