//! `toolgate chat` in the terminal. It watches a conversation just as the web UI does.
//!
//! [`Repl`] reads the user's lines and sends them to the conversation. [`screen`] prints what is new,
//! [`asking`] asks for approvals, and [`slash`] runs the commands that start with `/`.

mod asking;
mod screen;
mod slash;

use std::error::Error;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use toolgate_chat::{Chat, ChatError, Conversation, Image, MAX_IMAGES};
use toolgate_gateway::{image, printable};

use crate::output::report;
use crate::process::Outcome;
use screen::Screen;

/// The exit code that shells report for SIGINT.
pub(crate) const INTERRUPTED: u8 = 130;
/// Questions are polled for, since nothing announces that another frontend has answered one.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const HISTORY_SIZE: usize = 1000;

pub(crate) struct Repl {
    chat: Arc<Chat>,
    conversation: Arc<Conversation>,
    /// Whether `--yes` was given.
    yes: bool,
    screen: Screen,
    /// For the next message.
    images: Vec<Image>,
}

impl Repl {
    pub(crate) fn new(
        chat: Arc<Chat>,
        conversation: Arc<Conversation>,
        yes: bool,
        is_scripted: bool,
    ) -> Self {
        Self { chat, conversation, yes, screen: Screen::new(is_scripted), images: Vec::new() }
    }

    pub(crate) fn attach(&mut self, file: &Path) -> Result<(), String> {
        if self.images.len() == MAX_IMAGES {
            return Err(format!("a message may have {MAX_IMAGES} images at most"));
        }
        let mut bytes = Vec::new();
        let read = File::open(file)
            .and_then(|file| file.take(image::MAX_SIZE as u64 + 1).read_to_end(&mut bytes));
        let image = read.map_err(|cause| cause.to_string()).and_then(|_| Image::new(&bytes));
        self.images.push(image.map_err(|why| format!("{}: {why}", file.display()))?);
        Ok(())
    }

    async fn send(&mut self, text: &str) -> Result<bool, Box<dyn Error>> {
        let images = self.images.clone();
        self.run(|conversation| conversation.send(text, images))
            .await
            .inspect(|_| self.images.clear())
    }

    pub(crate) async fn once(mut self, prompt: &str) -> Outcome {
        let was_stopped = self.send(prompt).await?;
        let Some(text) = self.conversation.view().conclusion().map(|answer| answer.text()) else {
            return Ok(if was_stopped { INTERRUPTED.into() } else { ExitCode::FAILURE });
        };
        let text = if io::stdout().is_terminal() { printable::lines(&text) } else { text };
        writeln!(io::stdout(), "{}", text.trim_end())?;
        Ok(ExitCode::SUCCESS)
    }

    pub(crate) async fn interact(mut self) -> Outcome {
        let history = self.chat.gateway.state_folder("chat")?.join("history");
        let mut editor =
            DefaultEditor::with_config(Config::builder().max_history_size(HISTORY_SIZE)?.build())?;
        let _ = editor.load_history(&history);
        self.screen.show_resumed(&self.conversation.view());
        self.screen.dim_line("/help lists the commands. Ctrl-C stops a turn, and Ctrl-D leaves.");
        loop {
            while self.answer_one().await {}
            let typed;
            // The terminal may have been closed, and the runtime must still be shut down.
            let _ = writeln!(io::stdout());
            (typed, editor) =
                tokio::task::spawn_blocking(move || (editor.readline("> "), editor)).await?;
            let line = match typed {
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => line,
                Err(ReadlineError::Interrupted) => continue,
                Err(ReadlineError::Eof) => break,
                Err(cause) => return Err(cause.into()),
            };
            if io::stdin().is_terminal() {
                let mut kept = line.as_str().into();
                self.chat.gateway.redact(&mut kept);
                editor.add_history_entry(kept.as_str().unwrap_or_default())?;
                let _ = editor.append_history(&history);
            }
            let tools = self.conversation.tools().await;
            let done = match slash::parse(
                &line,
                &Vec::from_iter(tools.iter().map(|(tool, _)| &*tool.name)),
            ) {
                Some(("quit" | "exit", _)) => break,
                Some((command, rest)) => self.run_slash_command(command, rest).await,
                None => self.send(&line).await.map(drop),
            };
            done.unwrap_or_else(|error| report::error(&error));
        }
        if !self.conversation.view().entries.is_empty() {
            self.screen.dim_line(&format!("To go on later, add --resume {}", self.conversation.id));
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Shows the run that `begin` starts, to its end. Returns whether the user stopped it.
    async fn run(
        &mut self,
        begin: impl FnOnce(&Arc<Conversation>) -> Result<(), ChatError>,
    ) -> Result<bool, Box<dyn Error>> {
        let (mut interrupt, conversation) =
            (signal(SignalKind::interrupt())?, self.conversation.clone());
        begin(&conversation)?;
        self.screen.start_after(&conversation.view());
        let was_stopped = tokio::select! {
            () = self.follow() => false,
            _ = interrupt.recv() => true,
        };
        if was_stopped {
            conversation.stop().await;
            self.screen.interrupted();
            self.follow().await;
        }
        if let Some(tokens) = conversation.view().tokens() {
            self.screen.dim_line(&tokens.to_string());
        }
        Ok(was_stopped)
    }

    async fn follow(&mut self) {
        let mut changes = self.conversation.watch();
        loop {
            let view = changes.borrow_and_update().clone();
            self.screen.show(&view).await;
            if view.live.is_none() {
                break;
            }
            if !self.answer_one().await {
                let _ = timeout(POLL_INTERVAL, changes.changed()).await;
            }
        }
    }
}
