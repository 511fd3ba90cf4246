//! A seeded test that mixes the agent's commands, the user's edits, git, ignore rules, signals and
//! restarts.
//!
//! Each line and commit of the user's has a unique mark. An undo must keep every mark that is newer than
//! the calls it takes back, and every mark that was there just before them. It must also leave the
//! repository whole. `UNDO_SEEDS=100..200` runs other seeds.

use std::collections::BTreeSet;

use fastrand::Rng;
use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::git::with_linked_worktree;
use crate::harness::{Server, Site, stderr, stdout};

const STEPS: usize = 70;
const FILES: [&str; 5] = ["a", "b", "src/c", "src/d", "out/e"];
const BRANCHES: [&str; 3] = ["one", "two", "x/three"];

struct Model {
    site: Site,
    /// Where else the user works on the same repository. It is `site` unless that is a linked worktree.
    main: Site,
    server: Option<Server>,
    random: Rng,
    /// When the user made each mark. A mark's number is its place in this list.
    marks: Vec<Timestamp>,
    /// The marks that were there just before each call, and when that was.
    before_calls: Vec<(Timestamp, BTreeSet<usize>)>,
    /// What has happened, for the message of a failure.
    story: String,
    restoring_undos: usize,
}

#[test]
fn no_undo_loses_the_users_work_or_breaks_the_repository() {
    let seeds = std::env::var("UNDO_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").expect("UNDO_SEEDS is a range, such as 0..100");
    let mut restoring_undos = 0;
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut model = Model::new(seed);
        (0..STEPS).for_each(|_| model.step());
        restoring_undos += model.restoring_undos;
    }
    assert!(restoring_undos > 0, "every undo was refused, which proves nothing");
    println!("{restoring_undos} undos restored files");
}

impl Model {
    fn new(seed: u64) -> Self {
        let (main, linked) = with_linked_worktree();
        let site = if seed.is_multiple_of(2) { main.clone() } else { linked };
        let (random, story) = (Rng::with_seed(seed), format!("seed {seed}\n"));
        let (marks, before_calls) = Default::default();
        Self { site, main, server: None, random, marks, before_calls, story, restoring_undos: 0 }
    }

    fn step(&mut self) {
        match self.random.u8(..20) {
            0..7 => {
                let command = self.agents_command();
                self.story += &format!("agent: {command}\n");
                self.note_marks();
                self.server().exec(&command);
            }
            7..13 => self.act_as_user(),
            13 => self.cut_off_a_command(),
            _ => self.undo(),
        }
    }

    fn server(&mut self) -> &Server {
        self.server.get_or_insert_with(|| self.site.serve(&[]))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn agents_command(&mut self) -> String {
        let (file, other, branch) = (self.pick(&FILES), self.pick(&FILES), self.pick(&BRANCHES));
        let n = self.random.u16(..);
        match self.random.u8(..16) {
            0 | 1 => format!("mkdir -p src out; echo agent{n} >> {file}"),
            2 => format!("sed -i '1i agent{n}' {file}"),
            3 => format!("rm -f {file}"),
            4 => format!("rm -rf {}", self.pick(&["src", "out"])),
            5 => format!("mv {file} {other}"),
            6 => format!("echo {}/ > .gitignore", self.pick(&["src", "out", "none"])),
            7 | 8 => format!("echo agent{n} >> a; git add -A; git commit -qm agent{n}"),
            9 => format!("git checkout -q {branch} || git checkout -qb {branch}"),
            10 => format!("git branch -D {branch} || git branch {branch}"),
            11 => "git reset -q --hard HEAD~".into(),
            12 => "git add -A".into(),
            13 => "git stash -q".into(),
            14 => format!("git commit -q --amend -m agent{n}"),
            _ => "git gc -q --prune=now".into(),
        }
    }

    fn act_as_user(&mut self) {
        let (file, branch, mark) = (self.pick(&FILES), self.pick(&BRANCHES), self.marks.len());
        self.marks.push(Timestamp::now());
        let script = match self.random.u8(..12) {
            0..3 => format!("mkdir -p src out; echo user-{mark}- >> {file}"),
            3 => format!("sed -i '1i user-{mark}-' {file}"),
            4 => format!("mkdir -p src; echo user-{mark}- > src/new{mark}"),
            5 => format!("git add -A; git commit -qm user-{mark}- --allow-empty"),
            6 => format!("git -C {:?} commit -qm user-{mark}- --allow-empty", self.main.workspace),
            7 => format!("git checkout -q {branch} || git checkout -qb {branch}"),
            8 => format!("echo {}/ > .gitignore", self.pick(&["out", "none"])),
            9 => "git pack-refs --all".into(),
            10 => "git prune".into(),
            _ => "git reflog expire --expire=now --all; git gc -q --prune=now".into(),
        };
        self.story += &format!("user: {script}\n");
        self.site.program("sh").args(["-c", &script]).output().unwrap();
    }

    fn cut_off_a_command(&mut self) {
        let command = format!("{}; echo cut-$((1+1)); sleep 300", self.agents_command());
        let signal = self.pick(&[Signal::HUP, Signal::INT, Signal::TERM, Signal::KILL]);
        self.story += &format!("agent, until {signal:?}: {command}\n");
        let call = json!({"tool": "exec", "params": {"command": command}, "stream": true});
        self.note_marks();
        let mut running = self.server().begin(call);
        Server::read_until(&mut running, "cut-2");
        self.server.take().unwrap().stop(signal);
        self.act_as_user();
    }

    fn undo(&mut self) {
        let log = self.site.log(&[]);
        // Naming a late or a background call is the user's consent to losing the edits that it holds.
        let can_be_named = |call: &&Value| {
            call["attribution"] == "exact"
                && call["tool"] != "background"
                && call["changes"] != json!([])
        };
        let recent: Vec<_> = log.iter().rev().filter(can_be_named).take(3).collect();
        let selection = match self.random.u8(..4) {
            _ if recent.is_empty() => None,
            0 => None,
            1 => Some(format!("--since={}", self.pick(&recent)["time"].as_str().unwrap())),
            _ => Some(self.pick(&recent)["id"].as_str().unwrap().into()),
        };
        let before = self.note_marks();
        let output = self.site.toolgate(&["undo", "--json"]).args(&selection).output().unwrap();
        self.story += &format!("undo {selection:?}: {}{}", stdout(&output), stderr(&output));
        self.restoring_undos += usize::from(output.status.success());

        let undone: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let oldest =
            log.iter().find(|call| output.status.success() && call["id"] == undone["calls"][0]);
        let since =
            oldest.map_or(Timestamp::MIN, |call| call["time"].as_str().unwrap().parse().unwrap());
        let after = self.surviving_marks();
        let earlier = self.before_calls.iter().rfind(|(time, _)| *time <= since);
        let must_survive = |mark: &&usize| {
            self.marks[**mark] > since || earlier.is_some_and(|(_, marks)| marks.contains(mark))
        };
        let lost: Vec<_> = before.difference(&after).filter(must_survive).collect();
        assert!(lost.is_empty(), "{}lost {lost:?}", self.story);

        let script = "git fsck --no-dangling && git status && git rev-parse --verify HEAD";
        for site in [&self.site, &self.main] {
            let check = site.program("sh").args(["-c", script]).output().unwrap();
            assert!(check.status.success(), "{}{}{}", self.story, stdout(&check), stderr(&check));
        }
    }

    /// Call this just before each call. Returns the marks that are there now.
    fn note_marks(&mut self) -> BTreeSet<usize> {
        let (time, marks) = (Timestamp::now(), self.surviving_marks());
        self.before_calls.push((time, marks.clone()));
        marks
    }

    /// The marks in the files, and the marks in the messages of commits that a ref leads to.
    fn surviving_marks(&self) -> BTreeSet<usize> {
        let text =
            self.site.sh("grep -rh --exclude-dir=.git user- . || :; git log --all --format=%s");
        text.lines()
            .filter_map(|line| line.strip_prefix("user-")?.strip_suffix('-')?.parse().ok())
            .collect()
    }
}
