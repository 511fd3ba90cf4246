//! `toolgate run`: runs one command in a fresh runtime, and relays its stdio, signals and exit code.

use std::convert::Infallible;
use std::error::Error;
use std::ffi::OsString;
use std::future::pending;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use toolgate_gateway::approvals::Question;
use toolgate_gateway::{Controller, Gateway, Input, Output, Outputs, journal, printable};
use toolgate_protocol::call::Action;

use crate::drafting;
use crate::flags::runtime::RuntimeFlags;
use crate::output::{progress, report};
use crate::process::signals::ignores_hangup;
use crate::process::terminal::{self, RawMode};
use crate::process::{Outcome, command_line};

/// The exit code if toolgate itself fails. `env` and `timeout` use it too, since commands seldom do.
pub(crate) const OWN_FAILURE: u8 = 125;

/// The exit code if there is no such program.
const NOT_FOUND: i32 = 127;

const PASSED_ON: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The program and its arguments [default: a shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,

    #[command(flatten)]
    runtime: RuntimeFlags,
}

pub(crate) async fn main(args: Args) -> Outcome {
    // The user's own command needs no tool to be on, but the rules for `exec` hold for it.
    let mut config = args.runtime.into_config(|layer| layer.required_tools.push("exec".into()))?;
    config.others.clear();
    command_line::conceal();
    let mut signals = listen_for_signals()?;
    // If a signal cancels the start, dropping the future removes what it had created.
    let gateway = tokio::select! {
        gateway = Gateway::start(&config) => gateway?,
        signal = next_fatal(&mut signals) => return Ok(ExitCode::from(128 + signal.as_raw() as u8)),
    };
    report::warnings(&gateway.agents()[0].urgent_warnings());
    let drafts = drafting::announce(&gateway);
    progress::show(&gateway);
    let ended = run_to_exit(&gateway, args.command, signals).await;
    gateway.abandon().await;
    let (code, notes) = ended?;
    notes.iter().for_each(|note| report::say(io::stderr(), format_args!("toolgate: {note}")));
    if code == NOT_FOUND && drafts.iter().any(|draft| !draft.is_named) {
        report::say(io::stderr(), "hint: a draft's name needs an equals sign, as in --draft=NAME");
    }
    drafting::finish(drafts, true).await;
    Ok(ExitCode::from(code as u8))
}

/// The exit code, and notes on it.
type Ending = Result<(i32, Vec<String>), Box<dyn Error>>;

async fn run_to_exit(gateway: &Gateway, command: Vec<OsString>, mut signals: Signals) -> Ending {
    let terminal = terminal::wanted();
    let (started, has_started) = oneshot::channel();
    let run = gateway.run(command, terminal, async |input, output, controller| {
        let _raw_mode = terminal.map(|_| RawMode::enter()).transpose()?;
        let input = (!terminal::is_background()).then_some(input);
        let _ = started.send(controller);
        tokio::select! {
            ended = relay(output) => ended,
            never = feed(input) => match never {},
        }
    });
    // Signals go to the program once it runs. Until then, one that is fatal ends the wait for approval.
    let handle_signals = async {
        let controller = tokio::select! {
            biased;
            controller = has_started => controller,
            signal = next_fatal(&mut signals), if announce_wait(gateway) => return signal,
        };
        if let Ok(controller) = controller {
            forward_signals(controller, signals).await;
        }
        pending().await
    };
    tokio::select! {
        biased;
        ended = run => ended?,
        never = announce_questions(gateway) => match never {},
        signal = handle_signals => Ok((128 + signal.as_raw(), Vec::new())),
    }
}

/// Returns whether the command has to wait.
fn announce_wait(gateway: &Gateway) -> bool {
    let waits = gateway.agents()[0].asks_before_commands();
    if waits {
        report::say(io::stderr(), "toolgate: a rule asks first; answer with `toolgate approvals`");
    }
    waits
}

/// A plugin call or a connection that waits would otherwise look like a hang.
async fn announce_questions(gateway: &Gateway) -> Infallible {
    let mut announced = Vec::new();
    loop {
        let waiting = gateway.approvals().next_questions().await;
        for Question { id, tool, params, .. } in
            waiting.iter().filter(|it| it.tool != "run" && !announced.contains(&it.id))
        {
            let what = printable::text(&format!("{tool} {:.100}", journal::summary(params)));
            // The terminal may be in raw mode.
            let end = if io::stderr().is_terminal() { "\r" } else { "" };
            let _ = writeln!(
                io::stderr(),
                "toolgate: {what} waits for approval. In another terminal: toolgate approvals allow {id}{end}"
            );
        }
        announced = waiting.iter().map(|question| question.id).collect();
    }
}

async fn feed(input: Option<Input>) -> Infallible {
    if let Some(mut input) = input {
        // What is typed after the command has ended answers the question about its draft.
        let (is_typed, mut stdin, mut chunk) =
            (terminal::can_answer(), tokio::io::stdin(), vec![0; 64 << 10]);
        while let Ok(size @ 1..) = match is_typed {
            true => terminal::read_keys(&mut chunk).await,
            false => stdin.read(&mut chunk).await,
        } && input.write(&chunk[..size]).await
        {}
    }
    pending().await
}

async fn relay(output: &mut Outputs) -> Ending {
    let (mut stdout, mut stderr) = (tokio::io::stdout(), tokio::io::stderr());
    loop {
        let written = match output.next().await? {
            Output::Stdout(bytes) => write(&mut stdout, &bytes).await,
            Output::Stderr(bytes) => write(&mut stderr, &bytes).await,
            Output::Exit { code, notes } => return Ok((code, notes)),
        };
        match written {
            // As in `yes | head`: the program ends as if it had met the closed pipe itself.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Ok((128 + Signal::PIPE.as_raw(), Vec::new()));
            }
            written => written?,
        }
    }
}

async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}

type Signals = tokio::sync::mpsc::Receiver<Signal>;

fn listen_for_signals() -> io::Result<Signals> {
    let (arrived, signals) = tokio::sync::mpsc::channel(PASSED_ON.len());
    for kind in PASSED_ON.into_iter().filter(|&kind| kind != Signal::HUP || !ignores_hangup()) {
        let (mut listener, arrived) =
            (signal(SignalKind::from_raw(kind.as_raw()))?, arrived.clone());
        tokio::spawn(async move {
            while listener.recv().await.is_some() && arrived.send(kind).await.is_ok() {}
        });
    }
    Ok(signals)
}

async fn next_fatal(signals: &mut Signals) -> Signal {
    loop {
        match signals.recv().await {
            Some(Signal::WINCH) => {}
            other => return other.unwrap_or(Signal::TERM),
        }
    }
}

async fn forward_signals(controller: Controller, mut signals: Signals) {
    while let Some(signal) = signals.recv().await {
        let action = match signal {
            Signal::WINCH => Action::Resize(terminal::size()),
            other => Action::Signal(other.as_raw()),
        };
        controller.send(action).await;
    }
}
