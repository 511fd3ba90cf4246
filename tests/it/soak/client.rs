use std::collections::HashSet;
use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{AGENTS, Soak};

/// One client, and what it has been told.
pub(super) struct Client<'a> {
    soak: &'a Soak,
    name: String,
    agent: &'static str,
    http: ureq::Agent,
    pub(super) acknowledged: Vec<String>,
    /// Its file's version lies between these two.
    written: u64,
    attempted: u64,
    appended: Vec<u64>,
    edited: Vec<u64>,
}

/// Any part of it, or a mix of two, is no version's.
pub(super) fn content(version: u64) -> String {
    format!("{version}\n").repeat(1 + (version * 37 % 1500) as usize)
}

#[track_caller]
fn version_of(text: &str) -> u64 {
    let version = text
        .lines()
        .next()
        .and_then(|line| line.parse().ok())
        .unwrap_or_else(|| panic!("torn: {text:.100?}"));
    assert!(text == content(version), "torn: {text:.100?}");
    version
}

impl<'a> Client<'a> {
    pub(super) fn new(soak: &'a Soak, number: u64) -> Self {
        // The limit only turns a stall into a failure.
        let http = ureq::Agent::config_builder()
            .proxy(None)
            .timeout_global(Some(Duration::from_secs(120)))
            .build()
            .into();
        let (name, agent) = (format!("file{number}"), AGENTS[number as usize % 2]);
        soak.site.put(&format!("~/{agent}/{name}"), content(0));
        Self {
            soak,
            name,
            agent,
            http,
            acknowledged: Vec::new(),
            written: 0,
            attempted: 0,
            appended: Vec::new(),
            edited: Vec::new(),
        }
    }

    pub(super) fn work(mut self, mut random: Rng) -> Self {
        while let turn = self.soak.made.fetch_add(1, Relaxed) + 1
            && turn <= self.soak.calls
        {
            let (_floor, name) = (self.soak.floor.read().unwrap(), self.name.clone());
            match random.u8(..100) {
                0..8 => {
                    self.attempted = turn;
                    self.call("write", json!({"path": name, "content": content(turn)}))
                        .inspect(|_| self.written = turn);
                }
                8..9 => self.edit(turn),
                9..10 => {
                    drop(self.call("write", json!({"path": "shared", "content": content(turn)})))
                }
                10..15 => {
                    let done = self.call(
                        "exec",
                        json!({"command": format!("echo {turn} >> {name}.{}", turn / 100_000)}),
                    );
                    self.appended
                        .extend(done.filter(|text| text.ends_with("[exit code: 0]")).map(|_| turn));
                }
                15..16 => self
                    .call("fx_add", json!({"a": turn, "b": 1}))
                    .into_iter()
                    .for_each(|sum| assert_eq!(sum, (turn + 1).to_string())),
                16..25 => {
                    drop(self.call("grep_search", json!({"path": name, "pattern": "absent"})))
                }
                25..30 => {
                    drop(self.call("file_glob_search", json!({"path": ".", "include": name})))
                }
                30..45 => self
                    .call("read", json!({"path": "shared"}))
                    .into_iter()
                    .for_each(|text| _ = version_of(&text)),
                _ => self
                    .call("read", json!({"path": name}))
                    .into_iter()
                    .for_each(|text| self.check_version(&text)),
            }
        }
        self
    }

    /// All clients of an agent edit one file, so an edit that overwrote another's would show.
    fn edit(&mut self, turn: u64) {
        let (old, new) = (format!("{}:", self.name), format!("{}: {turn}", self.name));
        let edits = json!([{"old_text": old, "new_text": new}]);
        let done = self.call("edit_file", json!({"path": "edited", "edits": edits}));
        self.edited.extend(done.map(|_| turn));
    }

    /// Its text, if it is acknowledged. A request that finds no gateway is sent again.
    fn call(&mut self, tool: &str, params: Value) -> Option<String> {
        let (url, body) = (
            format!("http://127.0.0.1:{}/tools", self.soak.port),
            json!({"tool": tool, "params": params}).to_string(),
        );
        let began = Instant::now();
        let mut answer = loop {
            assert!(began.elapsed() < Duration::from_secs(120), "the gateway does not come back");
            match self.http.post(&url).header("x-agent", self.agent).send(&body) {
                Ok(answer) => break answer,
                Err(ureq::Error::Io(cause))
                    if cause.kind() == std::io::ErrorKind::ConnectionRefused =>
                {
                    std::thread::sleep(Duration::from_millis(20))
                }
                Err(ureq::Error::Io(cause)) => return self.cut_off(cause),
                Err(other) => panic!("{tool}: {other}"),
            }
        };
        let body = answer.body_mut().read_to_string();
        let reply: Value =
            serde_json::from_str(&body.map_or_else(|cause| self.cut_off(cause), Some)?).unwrap();
        if let Some(error) = reply["error"].as_str() {
            let causes = ["died or was cut off", "the call did not run", "MCP server"];
            assert!(causes.iter().any(|cause| error.contains(cause)), "{tool}: {error}");
            return None;
        }
        self.acknowledged.push(answer.headers()["x-call-id"].to_str().unwrap().into());
        Some(reply["plain_text_response"].as_str().unwrap_or_default().into())
    }

    fn cut_off(&self, cause: impl std::fmt::Display) -> Option<String> {
        assert!(!self.soak.spares_the_gateway.load(Relaxed), "a living gateway hung up: {cause}");
        None
    }

    #[track_caller]
    fn check_version(&self, text: &str) {
        let (version, Self { name, written, attempted, .. }) = (version_of(text), self);
        assert!(
            (*written..=*attempted).contains(&version),
            "{name} has {version}, after {written} was acknowledged"
        );
    }

    pub(super) fn check_files(&self) {
        let get = |suffix: &str| {
            fs::read_to_string(
                self.soak.site.path(&format!("~/{}/{}{suffix}", self.agent, self.name)),
            )
            .unwrap_or_default()
        };
        self.check_version(&get(""));
        let lines: String =
            (0..=self.soak.calls / 100_000).map(|part| get(&format!(".{part}"))).collect();
        let found: HashSet<u64> = lines.lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(found.len(), lines.lines().count(), "a command ran twice");
        assert!(self.appended.iter().all(|turn| found.contains(turn)));

        let edited = self.soak.site.get(&format!("~/{}/edited", self.agent));
        let line = edited.lines().find_map(|line| line.strip_prefix(&format!("{}:", self.name)));
        let found: Vec<u64> =
            line.unwrap().split_whitespace().map(|turn| turn.parse().unwrap()).collect();
        assert!(found.is_sorted_by(|later, earlier| later > earlier), "an edit was made twice");
        assert!(self.edited.iter().all(|turn| found.contains(turn)), "an edit was lost");
    }
}
