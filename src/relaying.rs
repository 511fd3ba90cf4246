//! Runs a program in a runtime, and relays its stdio, its signals and its exit code.

use std::convert::Infallible;
use std::error::Error;
use std::ffi::OsString;
use std::future::pending;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use toolgate_gateway::approvals::Question;
use toolgate_gateway::{
    CallId, ClientSetup, Controller, Gateway, Input, LAUNCH, Output, Outputs, journal, printable,
};
use toolgate_protocol::call::Action;

use crate::output::report;
use crate::process::signals::ignores_hangup;
use crate::process::terminal::{self, RawMode};

/// The exit code if there is no such program.
pub(crate) const NOT_FOUND: i32 = 127;

const PASSED_ON: [Signal; 7] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
];

/// Ctrl-Z, as a plain terminal sends it and as the two extended keyboard protocols do.
const SUSPEND_KEYS: [&[u8]; 3] = [b"\x1a", b"\x1b[122;5u", b"\x1b[27;5;122~"];
/// How long a client gets to put the screen back, before it is suspended.
const SUSPEND_DELAY: Duration = Duration::from_millis(200);

pub(crate) enum Job<'a> {
    /// Its words, or none for a shell.
    Command(Vec<OsString>),
    /// Another agent's client, and the id for its call.
    Client(CallId, &'a ClientSetup),
}

pub(crate) struct Signals(mpsc::Receiver<Signal>);

/// The exit code, and notes on it.
type ExitStatus = Result<(i32, Vec<String>), Box<dyn Error>>;

pub(crate) async fn run_to_exit(
    gateway: &Gateway,
    job: Job<'_>,
    mut signals: Signals,
) -> ExitStatus {
    let terminal = terminal::wanted();
    // A client draws the whole screen, and has no shell inside to do job control.
    let owns_screen = terminal.is_some() && matches!(job, Job::Client(..));
    let (started, has_started) = oneshot::channel();
    let connect = async |input, output: &mut Outputs, controller: Controller| {
        let raw_mode = terminal.map(|_| RawMode::enter()).transpose()?;
        let input = (!terminal::is_background()).then_some(input);
        let _ = started.send(controller.clone());
        let suspendable = raw_mode.as_ref().filter(|_| owns_screen).map(|mode| (mode, &controller));
        tokio::select! {
            ended = relay(output) => ended,
            never = feed(input, suspendable) => match never {},
        }
    };
    let run = async {
        match job {
            Job::Command(words) => gateway.run(words, terminal, connect).await,
            Job::Client(id, client) => gateway.launch(id, client, terminal, connect).await,
        }
    };
    // Signals go to the program once it runs. Until then, one that is fatal ends the wait for approval.
    let handle_signals = async {
        let controller = tokio::select! {
            biased;
            controller = has_started => controller,
            signal = signals.next_fatal(), if announce_wait(gateway) => return signal,
        };
        if let Ok(controller) = controller {
            signals.forward(controller).await;
        }
        pending().await
    };
    tokio::select! {
        biased;
        ended = run => ended?,
        never = announce_questions(gateway, owns_screen) => match never {},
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
async fn announce_questions(gateway: &Gateway, owns_screen: bool) -> Infallible {
    let mut announced = Vec::new();
    loop {
        let waiting = gateway.approvals().next_questions().await;
        for Question { id, tool, params, .. } in waiting
            .iter()
            .filter(|it| !["run", LAUNCH].contains(&&*it.tool) && !announced.contains(&it.id))
        {
            let what = printable::text(&format!("{tool} {:.100}", journal::summary(params)));
            let line = format!(
                "toolgate: {what} waits for approval. In another terminal: toolgate approvals allow {id}"
            );
            let _ = match (io::stderr().is_terminal(), owns_screen) {
                // A window title, a desktop notification and a bell, none of which moves the cursor.
                (true, true) => write!(io::stderr(), "\x1b]2;{line}\x07\x1b]9;{line}\x07\x07"),
                // The terminal may be in raw mode.
                (true, false) => writeln!(io::stderr(), "{line}\r"),
                (false, _) => writeln!(io::stderr(), "{line}"),
            };
        }
        announced = waiting.iter().map(|question| question.id).collect();
    }
}

async fn feed(input: Option<Input>, suspendable: Option<(&RawMode, &Controller)>) -> Infallible {
    if let Some(mut input) = input {
        // What is typed after the command has ended answers the question about its draft.
        let (is_typed, mut stdin, mut chunk) =
            (terminal::can_answer(), tokio::io::stdin(), vec![0; 64 << 10]);
        while let Ok(size @ 1..) = match is_typed {
            true => terminal::read_keys(&mut chunk).await,
            false => stdin.read(&mut chunk).await,
        } && input.write(&chunk[..size]).await
        {
            if let Some((mode, controller)) =
                suspendable.filter(|_| SUSPEND_KEYS.contains(&&chunk[..size]))
            {
                suspend(mode, controller).await;
            }
        }
    }
    pending().await
}

/// Stops the program and toolgate, and returns after the user's `fg`.
async fn suspend(mode: &RawMode, controller: &Controller) {
    tokio::time::sleep(SUSPEND_DELAY).await;
    controller.send(Action::Signal(Signal::STOP.as_raw())).await;
    mode.leave_during(|| _ = rustix::process::kill_current_process_group(Signal::TSTP));
    controller.send(Action::Resize(terminal::size())).await;
    controller.send(Action::Signal(Signal::CONT.as_raw())).await;
}

async fn relay(output: &mut Outputs) -> ExitStatus {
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

impl Signals {
    pub(crate) fn listen() -> io::Result<Self> {
        let (arrived, signals) = mpsc::channel(PASSED_ON.len());
        for kind in PASSED_ON.into_iter().filter(|&kind| kind != Signal::HUP || !ignores_hangup()) {
            let (mut listener, arrived) =
                (signal(SignalKind::from_raw(kind.as_raw()))?, arrived.clone());
            tokio::spawn(async move {
                while listener.recv().await.is_some() && arrived.send(kind).await.is_ok() {}
            });
        }
        Ok(Self(signals))
    }

    pub(crate) async fn next_fatal(&mut self) -> Signal {
        loop {
            match self.0.recv().await {
                Some(Signal::WINCH) => {}
                other => return other.unwrap_or(Signal::TERM),
            }
        }
    }

    async fn forward(mut self, controller: Controller) {
        while let Some(signal) = self.0.recv().await {
            let action = match signal {
                Signal::WINCH => Action::Resize(terminal::size()),
                other => Action::Signal(other.as_raw()),
            };
            controller.send(action).await;
        }
    }
}
