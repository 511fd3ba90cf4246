//! What a plugin call adds to running its handler.

use std::time::Instant;

use crate::harness::Site;
use crate::race::{median_ms, print_difference};

const CALLS: u32 = 200;
const ROUNDS: usize = 9;

pub(crate) fn native() {
    measure(&Site::new(), "sandbox", "A plugin call");
}

pub(crate) fn in_docker() {
    measure(&Site::with_backends(), "docker:localhost/debian:12", "The same in Docker");
}

/// Both sides run the same script from a loop in bash: one as a plugin, the other directly.
fn measure(site: &Site, runtime: &str, work: &str) {
    site.put("~/idle/plugin.json", "{name: 'idle', tools: {idle: {run: ['./handler']}}}");
    let handler = site.put("~/idle/handler", "#!/bin/sh\necho done\n");
    site.sh(&format!("chmod +x {handler}; $TOOLGATE plugins install ~/idle"));
    let server = site.serve_on(runtime, &["--tools=idle"]);
    let script =
        |program: &str| format!("for n in $(seq {CALLS}); do {program}; done | grep -c done");
    let time = |run: &dyn Fn() -> String| {
        let start = Instant::now();
        assert_eq!(run().trim(), CALLS.to_string());
        start.elapsed() / CALLS
    };
    let direct = format!("bash -c '{}'", script(&handler));
    let round = |_| (time(&|| server.sh(&script("idle"))), time(&|| site.sh(&direct)));
    let (ours, theirs): (Vec<_>, Vec<_>) = (0..ROUNDS).map(round).unzip();
    print_difference(work, median_ms(ours), "its handler alone", median_ms(theirs), 3.0);
}
