//! 64 clients make mixed calls, while workers, containers, MCP servers and the gateway are killed.
//!
//! `SOAK_CALLS`, `SOAK_ROUNDS` and `SOAK_SEED` change its length and its choices. In the last third the gateway is spared,
//! so that a leak has time to show.

mod client;
mod episodes;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use toolgate_protocol::launcher::AS_WORKER as WORKER;

use crate::harness::{
    Server, Site, descendants, eventually, free_port, is_alive, is_child, kilobytes,
};
use client::{Client, content};

const CLIENTS: u64 = 64;
const AGENTS: [&str; 2] = ["native", "boxed"];
const MCP_SERVER: &str = "fixture.sh";
const MAX_CALLS_BETWEEN_KILLS: u64 = 5000;
/// A leak keeps growing where a cache does not, and only a series tells them apart.
const CALLS_BETWEEN_REPORTS: u64 = 30_000;

struct Soak {
    site: Site,
    port: u16,
    calls: u64,
    made: AtomicU64,
    spares_the_gateway: AtomicBool,
    /// Held to write, it lets the calls in flight end and holds the next ones back.
    floor: RwLock<()>,
}

/// Descriptors and memory are those of the gateway, the monitor and both workers.
#[derive(Debug)]
struct Footprint {
    processes: usize,
    descriptors: usize,
    kilobytes: u64,
    gateway_kilobytes: u64,
}

#[test]
#[ignore = "needs .ci/backends"]
fn nothing_acknowledged_is_lost_and_nothing_leaks() {
    let (calls, seed) = (setting("SOAK_CALLS", 6000), setting("SOAK_SEED", 1));
    let soak = Soak {
        site: prepare(),
        port: free_port(),
        calls,
        made: 0.into(),
        spares_the_gateway: false.into(),
        floor: RwLock::default(),
    };
    let mut everyone = HashSet::new();
    let (server, warm, clients) = std::thread::scope(|threads| {
        let server = soak.start();
        let soak = &soak;
        let work = |number| {
            threads
                .spawn(move || Client::new(soak, number).work(Rng::with_seed(seed * 1000 + number)))
        };
        let clients: Vec<_> = (0..CLIENTS).map(work).collect();
        let (server, warm) =
            soak.kill_at_random(server, Rng::with_seed(seed), &mut everyone, || {
                clients.iter().any(|it| it.is_finished())
            });
        (server, warm, clients.into_iter().map(|client| client.join().unwrap()).collect::<Vec<_>>())
    });

    let end = soak.footprint(&server);
    println!("after two thirds: {warm:?}\nat the end: {end:?}");
    assert!(end.processes <= warm.processes && end.descriptors <= warm.descriptors + 8);
    assert!(end.kilobytes <= warm.kilobytes + (32 << 10));
    assert!(end.gateway_kilobytes <= warm.gateway_kilobytes + (16 << 10));
    clients.iter().for_each(Client::check_files);
    let statuses = soak.statuses();
    for id in clients.iter().flat_map(|client| &client.acknowledged) {
        assert_eq!(statuses.get(id).map(String::as_str), Some("done"), "{id}");
    }
    let acknowledged = clients.iter().map(|client| client.acknowledged.len() as u64).sum::<u64>();
    println!("{acknowledged} of {calls} calls were acknowledged");
    assert!(acknowledged > calls / 2);

    everyone.extend(descendants(server.pid()).into_iter().map(birth));
    server.stop(Signal::TERM);
    eventually("every process ends", || {
        !everyone.iter().any(|known| is_alive(known.0) && birth(known.0) == *known)
    });
    eventually("every container goes", || soak.containers().is_empty());
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn prepare() -> Site {
    let site = Site::with_backends();
    for agent in AGENTS {
        site.put(&format!("~/{agent}/shared"), content(0));
        site.put(
            &format!("~/{agent}/edited"),
            (0..CLIENTS).map(|n| format!("file{n}:\n")).collect::<String>(),
        );
    }
    let agent = |name: &str, runtime: &str| json!({"workspaceDir": format!("~/{name}"), "tools": ["all", "fx"], "sandbox": {"runtime": runtime}});
    let agents = json!({"native": agent("native", "sandbox"), "boxed": agent("boxed", "docker:localhost/busybox:1")});
    site.configure(
        json!({"agents": agents, "mcpServers": {"fx": crate::mcp::fixture(&site)}}).to_string(),
    );
    site
}

/// A number alone may be another process's by now.
fn birth(process: u32) -> (u32, Option<String>) {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    (
        process,
        stat.rsplit(')')
            .next()
            .and_then(|fields| fields.split_whitespace().nth(19))
            .map(Into::into),
    )
}

impl Soak {
    fn start(&self) -> Server {
        Server::start(
            &self.site,
            self.site.toolgate(&["serve", &format!("--port={}", self.port), "--log-level=off"]),
        )
    }

    fn kill_at_random(
        &self,
        mut server: Server,
        mut random: Rng,
        everyone: &mut HashSet<(u32, Option<String>)>,
        has_ended: impl Fn() -> bool,
    ) -> (Server, Footprint) {
        let (gap, mut warm, mut kills) =
            ((self.calls / 20).min(MAX_CALLS_BETWEEN_KILLS), None, [0; 4]);
        let (mut victims, mut next_report) = (Vec::new(), CALLS_BETWEEN_REPORTS);
        loop {
            let due = self.made.load(Relaxed) + random.u64(gap / 2..gap * 3 / 2);
            while self.made.load(Relaxed) < due && !has_ended() {
                std::thread::sleep(Duration::from_millis(5));
            }
            if has_ended() {
                println!("killed, of workers, MCP servers, containers and gateways: {kills:?}");
                assert!(kills.iter().all(|&count| count > 0));
                let warm = warm.unwrap_or_else(|| self.footprint(&server));
                return (server, warm);
            }
            if warm.is_none() && due > self.calls * 2 / 3 {
                warm = Some(self.footprint(&server));
                self.spares_the_gateway.store(true, Relaxed);
            } else if warm.is_some() && due > next_report {
                println!("after {due} calls: {:?}", self.footprint(&server));
                next_report = due + CALLS_BETWEEN_REPORTS;
            }
            if victims.is_empty() {
                victims = vec![0, 1, 2, 3];
                random.shuffle(&mut victims);
            }
            let (victim, family) = (victims.pop().unwrap(), descendants(server.pid()));
            everyone.extend(family.iter().copied().map(birth));
            let mut with = |word: &str| {
                let line = |process: u32| fs::read_to_string(format!("/proc/{process}/cmdline"));
                // A server's subshell has its command line, and without it the server answers wrongly.
                let is_whole = |process: u32| word != MCP_SERVER || is_child(process, server.pid());
                let is_it = |&&process: &&u32| {
                    is_whole(process)
                        && line(process)
                            .is_ok_and(|line| line.contains(word) && !line.contains("docker"))
                };
                let found = random.choice(family.iter().filter(is_it).collect::<Vec<_>>());
                found.is_some_and(|&process| {
                    kill_process(Pid::from_raw(process as i32).unwrap(), Signal::KILL).is_ok()
                })
            };
            kills[victim] += u32::from(match victim {
                0 => with(WORKER),
                1 => with(MCP_SERVER),
                2 => self
                    .site
                    .program("docker")
                    .arg("kill")
                    .args(self.containers())
                    .output()
                    .unwrap()
                    .status
                    .success(),
                _ if warm.is_some() => false,
                _ => {
                    server.stop(Signal::KILL);
                    server = self.start();
                    true
                }
            });
        }
    }

    fn containers(&self) -> Vec<String> {
        let listed = self.site.sh("docker ps -aq --filter volume=$HOME/boxed");
        listed.lines().map(Into::into).collect()
    }

    /// At rest, with all that has been killed up again.
    fn footprint(&self, server: &Server) -> Footprint {
        let _floor = self.floor.write().unwrap();
        for agent in AGENTS {
            let works = |tool, params| {
                !server.post(tool, params, &[("x-agent", agent)]).body.contains("error")
            };
            eventually("all is up", || {
                works("exec", json!({"command": "true"}))
                    && works("fx_add", json!({"a": 1, "b": 1}))
            });
        }
        let boxed = self.site.sh(&format!("docker top {} -o pid", self.containers()[0]));
        let mut family = descendants(server.pid());
        family.extend(boxed.lines().filter_map(|line| line.trim().parse::<u32>().ok()));
        let is_worker = |pid: &&u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|line| line.contains(WORKER) && !line.contains("docker"))
        };
        let ours = || family.iter().filter(is_worker).copied().chain([server.pid()]);
        let anonymous = |pid| kilobytes(&format!("/proc/{pid}/status"), "RssAnon:");
        Footprint {
            processes: family.len(),
            descriptors: ours()
                .map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count())
                .sum(),
            kilobytes: ours().map(anonymous).sum(),
            gateway_kilobytes: anonymous(server.pid()),
        }
    }

    fn statuses(&self) -> HashMap<String, String> {
        let mut log =
            self.site.toolgate(&["log", "--all", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
        let calls = BufReader::new(log.stdout.take().unwrap())
            .lines()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let statuses = calls
            .map(|call| {
                ["id", "status"].map(|field| call[field].as_str().unwrap().to_owned()).into()
            })
            .collect();
        assert!(log.wait().unwrap().success());
        statuses
    }
}
