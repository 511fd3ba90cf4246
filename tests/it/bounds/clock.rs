//! Makes minutes pass at once.
//!
//! A time limit that one module enforces alone has a unit test on tokio's paused clock. That clock cannot
//! serve a test with several processes, because it jumps ahead whenever the gateway waits for another
//! process. Such a test runs the real binary under libfaketime, and puts its clock forward step by step.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::serve_command;
use crate::harness::{Server, Site, kill};

const OFFSET: &str = "~/clock";
/// In which a limit passes.
const STEPS: u32 = 20;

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
/// or more, and the hurry stops at three times as many.
#[track_caller]
pub(super) fn outlast<T: Send>(
    server: &Server,
    limit: u64,
    has_begun: impl Fn() -> bool,
    work: impl FnOnce() -> T + Send,
) -> T {
    let (start, step, mut steps) = (Instant::now(), limit as f64 / f64::from(STEPS), 0);
    let outcome = std::thread::scope(|threads| {
        let working = threads.spawn(work);
        while !working.is_finished() {
            if start.elapsed() > Duration::from_secs(60) {
                kill(server.pid(), Signal::KILL);
                panic!("it has not ended after {steps} steps of {step} s");
            }
            if steps < 3 * STEPS && (steps > 0 || has_begun()) {
                skip(server, step);
                steps += 1;
            }
            // On a busy machine the gateway may have set its timer late.
            std::thread::sleep(Duration::from_millis(if steps <= STEPS { 10 } else { 200 }));
        }
        working.join().unwrap()
    });
    let passed = f64::from(steps) * step + start.elapsed().as_secs_f64();
    assert!(passed >= limit as f64, "it ended after {passed} s");
    outcome
}

/// For a limit whose test is beside its code. `file` is relative to `crates`.
pub(super) fn has_unit_test(file: &str, name: &str) {
    let source =
        fs::read_to_string(format!("{}/crates/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    assert_contains!(source, &format!("\n\n#[tokio::test(start_paused = true)]\nasync fn {name}("));
}
