//! The logging flags, and the thread that writes structured logs to stderr.

use std::io::{self, Write};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use toolgate_gateway::printable;
use tracing::level_filters::LevelFilter;

/// Past this many, lines are dropped: a reader that stalls must not stall the calls.
const LINES_BUFFERED: usize = 4096;

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub(crate) struct LogFlags {
    /// What to log on stderr: off, error, warn, or info for a line a call
    #[arg(long, env = "TOOLGATE_LOG_LEVEL", value_name = "LEVEL", default_value = "warn")]
    log_level: LevelFilter,

    /// How to write each line
    #[arg(long, env = "TOOLGATE_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// When dropped, waits up to a second for the queued lines to be written.
pub(crate) struct Logging(SyncSender<Item>);

enum Item {
    Line(Vec<u8>),
    /// The writer drops this once it has written every earlier line, which wakes the receiver.
    Mark(#[expect(dead_code)] mpsc::Sender<()>),
}

struct Queue(SyncSender<Item>);

impl LogFlags {
    pub(crate) fn start(&self) -> Logging {
        let (queue, items) = mpsc::sync_channel(LINES_BUFFERED);
        std::thread::spawn(move || {
            for item in items {
                if let Item::Line(line) = item {
                    // An event may quote a file name. The escapes are JSON's, so both formats stay valid.
                    let line = printable::text(String::from_utf8_lossy(&line).trim_end());
                    let _ = io::stderr().write_all((line + "\n").as_bytes());
                }
            }
        });
        let logging = Logging(queue.clone());
        let builder = tracing_subscriber::fmt().with_max_level(self.log_level).with_target(false);
        let builder = builder.with_writer(move || Queue(queue.clone()));
        match self.log_format {
            Format::Text => builder.init(),
            Format::Json => builder.json().flatten_event(true).init(),
        }
        logging
    }
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let _ = self.0.try_send(Item::Line(line.into()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Logging {
    fn drop(&mut self) {
        let (mark, reached) = mpsc::channel();
        let _ = self.0.try_send(Item::Mark(mark));
        let _ = reached.recv_timeout(Duration::from_secs(1));
    }
}
