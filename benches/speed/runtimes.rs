//! Runtimes elsewhere, and many sandboxes at once.

use std::fs;
use std::time::Instant;

use serde_json::json;

use crate::harness::{Server, Site, descendants};
use crate::race::{race, succeed};
use crate::tree;

const IMAGE: &str = "localhost/busybox:1";
/// The peer is slow, so each of its rounds is set against this many of ours in a row.
const READS_A_ROUND: u32 = 20;

fn race_reads(server: &Server, place: &str, peer: &str, target: f64) {
    server.write("page", &format!("{}\n", "a".repeat(63)).repeat(64));
    let mut words = peer.split(' ');
    let mut command = server.site.program(words.next().unwrap());
    command.args(words);
    race(&format!("Read 4 KB {place}"), 40, || assert_eq!(server.read("page").len(), 4096))
        .in_runs_of(READS_A_ROUND)
        .against(&format!("`{peer}`"), target, || succeed(&mut command));
}

pub(crate) fn docker() {
    let site = Site::with_backends();
    site.sh("git init -q");
    tree::source_code(&site.workspace);
    let (container, local) = (site.serve_on(&format!("docker:{IMAGE}"), &[]), site.serve(&[]));
    race_reads(&container, "in Docker", "docker exec toolgate-test true", 0.02);
    let params = json!({"path": ".", "pattern": tree::RARE_WORD});
    race("Grep 200 MB in Docker", 60, || drop(container.call("grep_search", params.clone())))
        .against("the same in the sandbox", 1.2, || {
            drop(local.call("grep_search", params.clone()))
        });
}

pub(crate) fn ssh() {
    race_reads(
        &Site::with_backends().serve_on("ssh:testbox", &[]),
        "over ssh",
        "ssh testbox true",
        0.01,
    );
}

pub(crate) fn crowd() {
    const COUNT: usize = 500;
    let server = Site::new().serve(&[&format!("--max-sandboxes={COUNT}")]);
    let (own_before, machine_before) =
        (proportional_kb(&server), kb("/proc/meminfo", "MemAvailable:"));
    let ids: Vec<_> = (0..COUNT).map(|_| server.new_sandbox(json!({}))).collect();
    for id in &ids {
        assert!(server.exec_in(("x-sandbox", id), "echo used > f").contains("[exit code: 0]"));
        assert!(
            server.post("read", json!({"path": "f"}), &[("x-sandbox", id)]).body.contains("used")
        );
    }
    let each = |kb: f64| kb * 1024.0 / 1e6 / COUNT as f64;
    let processes = each(proportional_kb(&server) - own_before);
    let machine = each(machine_before - kb("/proc/meminfo", "MemAvailable:"));
    let verdict = if processes.max(machine) <= 4.0 { "met" } else { "missed" };
    println!(
        "| Each of {COUNT} live sandboxes | {processes:.2} MB | with the kernel's share | {machine:.2} MB | | ≤ 4 MB: {verdict} |"
    );
}

pub(crate) fn pods() {
    const COUNT: usize = 20;
    let site = Site::with_backends();
    let server = site.serve(&["--allow-runtime=k8s:*"]);
    site.sh("echo seeded > ~/f && tar -cf ~/seed.tar -C ~ f");
    let seed = fs::read(site.path("~/seed.tar")).unwrap();
    let use_one = || {
        let id = server.new_sandbox(json!({"runtime": format!("k8s:{IMAGE}")}));
        assert_eq!(server.send("PUT", &format!("/sandboxes/{id}/files"), &[], &seed).status, 200);
        assert!(server.exec_in(("x-sandbox", &id), "cat f").contains("seeded"));
        assert_eq!(server.send("DELETE", &format!("/sandboxes/{id}"), &[], "").status, 200);
    };
    let start = Instant::now();
    std::thread::scope(|threads| (0..COUNT).for_each(|_| drop(threads.spawn(use_one))));
    let seconds = start.elapsed().as_secs_f64();
    println!("| {COUNT} pods seeded, used and removed at once | {seconds:.1} s | | | | |");
}

/// Of the gateway and all its processes. Pages that several share are counted once in all.
fn proportional_kb(server: &Server) -> f64 {
    let processes = descendants(server.pid()).into_iter().chain([server.pid()]);
    processes.map(|pid| kb(&format!("/proc/{pid}/smaps_rollup"), "Pss:")).sum()
}

fn kb(file: &str, key: &str) -> f64 {
    let text = fs::read_to_string(file).expect("workers' memory can be read only as root");
    let line = text.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}
