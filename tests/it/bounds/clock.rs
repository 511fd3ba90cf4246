//! A gateway whose clock the test puts forward, through libfaketime, so that ten minutes pass in a moment.

use std::fs;
use std::time::{Duration, Instant};

use super::serve_command;
use crate::harness::{Server, Site};

const OFFSET: &str = "~/clock";
/// In which a limit passes.
const STEPS: u64 = 20;

#[track_caller]
pub(super) fn serve(site: &Site, flags: &[&str]) -> Server {
    let library =
        format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    assert!(fs::exists(&library).unwrap(), "install libfaketime");
    let mut command = serve_command(site, flags);
    command.env("LD_PRELOAD", library).env("FAKETIME_NO_CACHE", "1").env("NO_FAKE_STAT", "1");
    command.env("FAKETIME_TIMESTAMP_FILE", site.put(OFFSET, "+0"));
    Server::start(site, command)
}

pub(super) fn skip(server: &Server, seconds: f64) {
    let site = &server.site;
    let offset = site.get(OFFSET).parse::<f64>().unwrap() + seconds;
    fs::rename(site.put("~/clock.new", format!("+{offset}")), site.path(OFFSET)).unwrap();
    // It sleeps by the kernel's clock, until something wakes it.
    server.get("/health", &[]);
}

/// Runs `work`, and once it `has_begun`, hurries the clock until it ends. That must take `limit` seconds
/// or more. A busy machine only makes it take more steps.
#[track_caller]
pub(super) fn outlast<T: Send>(
    server: &Server,
    limit: u64,
    has_begun: impl Fn() -> bool,
    work: impl FnOnce() -> T + Send,
) -> T {
    let (start, step, mut skipped) = (Instant::now(), limit as f64 / STEPS as f64, 0.0);
    let outcome = std::thread::scope(|threads| {
        let working = threads.spawn(work);
        while !working.is_finished() {
            if start.elapsed() > Duration::from_secs(60) || skipped > 50.0 * limit as f64 {
                crate::harness::kill(server.pid(), rustix::process::Signal::KILL);
                panic!("it has not ended after {skipped} s");
            }
            if skipped > 0.0 || has_begun() {
                skip(server, step);
                skipped += step;
            }
            std::thread::sleep(Duration::from_millis(25));
        }
        working.join().unwrap()
    });
    let passed = skipped + start.elapsed().as_secs_f64();
    assert!(passed >= limit as f64, "it ended after {passed} s");
    outcome
}
