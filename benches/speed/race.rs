//! Times things in turn, so that a busy machine slows them all alike, and reports their medians.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::report::{row, verdict};

pub(crate) struct Race<'a> {
    work: &'a str,
    rounds: usize,
    /// The first is ours.
    runners: Vec<Runner<'a>>,
}

struct Runner<'a> {
    name: &'a str,
    target: Target,
    rounds: usize,
    run_length: u32,
    work: Box<dyn FnMut() + 'a>,
}

/// For our median, beside a peer's.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    None,
    Times(f64),
    PlusMs(f64),
}

/// What was measured, with each runner's median in milliseconds.
pub(crate) struct Standing {
    pub(crate) work: String,
    pub(crate) times: Vec<(String, f64)>,
}

pub(crate) fn race<'a>(work: &'a str, rounds: usize, ours: impl FnMut() + 'a) -> Race<'a> {
    Race { work, rounds, runners: Vec::new() }.against("toolgate", Target::None, ours)
}

impl<'a> Race<'a> {
    pub(crate) fn against(
        mut self,
        name: &'a str,
        target: Target,
        work: impl FnMut() + 'a,
    ) -> Self {
        self.runners.push(Runner {
            name,
            target,
            rounds: self.rounds,
            run_length: 1,
            work: Box::new(work),
        });
        self
    }

    /// Times the last runner as the mean of this many in a row.
    pub(crate) fn in_runs_of(mut self, run_length: u32) -> Self {
        self.runners.last_mut().unwrap().run_length = run_length;
        self
    }

    /// The last runner is slow, and takes part in only so many rounds, evenly spread.
    pub(crate) fn only(mut self, rounds: usize) -> Self {
        self.runners.last_mut().unwrap().rounds = rounds;
        self
    }

    pub(crate) fn run(mut self) -> Standing {
        let mut times = vec![Vec::new(); self.runners.len()];
        for runner in &mut self.runners {
            (0..runner.rounds.div_ceil(10)).for_each(|_| _ = runner.time());
        }
        for round in 0..self.rounds {
            let due = self
                .runners
                .iter_mut()
                .zip(&mut times)
                .filter(|(runner, _)| round % (self.rounds / runner.rounds) == 0);
            due.for_each(|(runner, times)| times.push(runner.time()));
        }
        let times: Vec<_> = self
            .runners
            .iter()
            .zip(times)
            .map(|(runner, times)| (runner.name.to_owned(), median_ms(times)))
            .collect();
        for (index, runner) in self.runners.iter().enumerate().skip(1) {
            let (ours, theirs) = (times[0].1, times[index].1);
            let ratio = digits(ours / theirs);
            let (gap, target) = match runner.target {
                Target::None => (ratio, String::new()),
                Target::Times(most) => {
                    (ratio, verdict(&format!("≤ {most}"), ours / theirs <= most))
                }
                Target::PlusMs(most) => (
                    format!("+{}", ms(ours - theirs)),
                    verdict(&format!("≤ +{most} ms"), ours - theirs <= most),
                ),
            };
            let (work, ours) = if index == 1 { (self.work, ms(ours)) } else { ("", String::new()) };
            row([work, &ours, runner.name, &ms(theirs), &gap, &target]);
        }
        Standing { work: self.work.into(), times }
    }
}

impl Runner<'_> {
    fn time(&mut self) -> Duration {
        let start = Instant::now();
        (0..self.run_length).for_each(|_| (self.work)());
        start.elapsed() / self.run_length
    }
}

pub(crate) fn succeed(command: &mut Command) {
    let status = command.stdout(Stdio::null()).status();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
}

pub(crate) fn ms(time: f64) -> String {
    format!("{} ms", digits(time))
}

/// Three that count.
fn digits(number: f64) -> String {
    format!("{number:.*}", (2.0 - number.abs().log10().floor()).clamp(0.0, 4.0) as usize)
}

fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}
