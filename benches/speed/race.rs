//! Times two things in turn, so that a busy machine slows both alike, and prints a table's row.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub(crate) struct Race<'a, F> {
    work: &'a str,
    rounds: usize,
    ours: F,
    run_length: u32,
}

pub(crate) fn print_heading() {
    println!("| Work | toolgate | Beside | | Ratio | Target |\n|---|--:|---|--:|--:|---|");
}

pub(crate) fn race<F: FnMut()>(work: &str, rounds: usize, ours: F) -> Race<'_, F> {
    Race { work, rounds, ours, run_length: 1 }
}

impl<F: FnMut()> Race<'_, F> {
    /// Times our side as the mean of this many calls in a row.
    pub(crate) fn in_runs_of(self, run_length: u32) -> Self {
        Self { run_length, ..self }
    }

    /// `target` is the highest acceptable ratio of our median to the peer's.
    pub(crate) fn against(mut self, peer: &str, target: f64, theirs: impl FnMut()) {
        let (ours, theirs) = self.medians(theirs, 1);
        let (work, ratio) = (self.work, ours / theirs);
        let digits = if target < 0.1 { 4 } else { 2 };
        let verdict = if ratio <= target { "met" } else { "missed" };
        println!(
            "| {work} | {ours:.2} ms | {peer} | {theirs:.2} ms | {ratio:.digits$} | ≤ {target}: {verdict} |"
        );
    }

    /// `target` is the highest acceptable difference, in milliseconds.
    pub(crate) fn adds_at_most(mut self, target: f64, peer: &str, theirs: impl FnMut()) {
        let (ours, theirs) = self.medians(theirs, self.run_length);
        print_difference(self.work, ours, peer, theirs, target);
    }

    fn medians(&mut self, mut theirs: impl FnMut(), their_run_length: u32) -> (f64, f64) {
        let warm_up = self.rounds.div_ceil(10);
        let rounds = (0..warm_up + self.rounds)
            .map(|_| (time(&mut self.ours, self.run_length), time(&mut theirs, their_run_length)));
        let (ours, theirs): (Vec<_>, Vec<_>) =
            rounds.collect::<Vec<_>>().into_iter().skip(warm_up).unzip();
        (median_ms(ours), median_ms(theirs))
    }
}

pub(crate) fn print_difference(work: &str, ours: f64, peer: &str, theirs: f64, target: f64) {
    let added = ours - theirs;
    let verdict = if added <= target { "met" } else { "missed" };
    println!(
        "| {work} | {ours:.3} ms | {peer} | {theirs:.3} ms | +{added:.3} ms | ≤ +{target} ms: {verdict} |"
    );
}

pub(crate) fn succeed(command: &mut Command) {
    let status = command.stdout(Stdio::null()).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}

fn time(work: &mut impl FnMut(), times: u32) -> Duration {
    let start = Instant::now();
    (0..times).for_each(|_| work());
    start.elapsed() / times
}

pub(crate) fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}
