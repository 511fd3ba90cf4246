use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, LocalModes, Winsize};

use super::Site;

/// The user's side of a terminal, with toolgate in its foreground.
pub(crate) struct Keyboard {
    pub(crate) master: File,
    pub(crate) child: Child,
}

impl Keyboard {
    pub(crate) fn open(site: &Site, args: &str) -> Self {
        Self::open_with(site, "", args)
    }

    /// `variables` are assignments, as in a shell.
    pub(crate) fn open_with(site: &Site, variables: &str, args: &str) -> Self {
        Self::running(site, &format!("{variables} exec \"$TOOLGATE\" {args}"))
    }

    pub(crate) fn running(site: &Site, command: &str) -> Self {
        let master =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        let slave = pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let script = format!("{command} <> {slave} >&0 2>&0");
        termios::tcsetwinsize(&master, size(30, 100)).unwrap();
        let child = site
            .program("setsid")
            .args(["sh", "-c", &script])
            .env("TERM", "xterm")
            .env("NO_COLOR", "1")
            .spawn();
        Self { master: master.into(), child: child.unwrap() }
    }

    #[track_caller]
    pub(crate) fn type_until(&mut self, keys: &str, expected: &str) -> String {
        self.master.write_all(keys.as_bytes()).unwrap();
        let (mut screen, mut chunk) = (String::new(), [0; 4096]);
        // A spinner never stops printing.
        let deadline = Instant::now() + Duration::from_secs(60);
        while !screen.contains(expected) {
            let mut readable = [PollFd::new(&self.master, PollFlags::IN)];
            let ready = poll(&mut readable, Some(&Timespec { tv_sec: 60, tv_nsec: 0 })).unwrap();
            assert!(ready > 0 && Instant::now() < deadline, "no {expected:?} in:\n{screen}");
            let size = self
                .master
                .read(&mut chunk)
                .unwrap_or_else(|_| panic!("no {expected:?}: {screen}"));
            screen += &String::from_utf8_lossy(&chunk[..size]);
        }
        screen
    }

    pub(crate) fn is_raw(&self) -> bool {
        !termios::tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ICANON)
    }

    pub(crate) fn resize(&self, rows: u16, columns: u16) {
        termios::tcsetwinsize(&self.master, size(rows, columns)).unwrap();
    }
}

fn size(ws_row: u16, ws_col: u16) -> Winsize {
    Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }
}
