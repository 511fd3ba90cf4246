//! Runtimes elsewhere, and many sandboxes at once.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Server, Site};
use crate::peers::command;
use crate::race::Target::Times;
use crate::race::{Standing, ms, race, succeed};
use crate::report::{row, verdict};
use crate::{memory, tree};

const IMAGE: &str = "localhost/busybox:1";
/// The peer is slow, so each of its rounds is set against this many of ours in a row.
const READS_A_ROUND: u32 = 20;

pub(crate) fn all() {
    docker_grep();
    race_reads(
        &Site::with_backends().serve_on("ssh:testbox", &[]),
        "over ssh",
        ("`ssh … true`", "ssh testbox true"),
        0.01,
    );
    crowd();
    pods();
    lasting_pods();
}

pub(crate) fn docker_read() -> Standing {
    let server = Site::with_backends().serve_on(&format!("docker:{IMAGE}"), &[]);
    race_reads(
        &server,
        "in Docker",
        ("`docker exec … true`", "docker exec toolgate-test true"),
        0.02,
    )
}

fn race_reads(server: &Server, place: &str, (peer, line): (&str, &str), target: f64) -> Standing {
    server.write("page", &tree::page());
    let mut command = command(&server.site, line);
    race(&format!("Read 4 KB {place}"), 40, || assert_eq!(server.read("page").len(), 4096))
        .in_runs_of(READS_A_ROUND)
        .against(peer, Times(target), || succeed(&mut command))
        .run()
}

fn docker_grep() {
    let site = Site::with_backends();
    site.sh("git init -q");
    tree::source_code(&site.workspace);
    let (container, local) = (site.serve_on(&format!("docker:{IMAGE}"), &[]), site.serve(&[]));
    [&container, &local].iter().for_each(|server| drop(server.sh("true")));
    let grep = |server: &Server| {
        drop(server.call("grep_search", json!({"path": ".", "pattern": tree::RARE_WORD})))
    };
    race("Grep 200 MB in Docker", 60, || grep(&container))
        .against("the same in the sandbox", Times(1.2), || grep(&local))
        .run();
}

fn crowd() {
    const COUNT: usize = 500;
    let server = Site::new().serve(&[&format!("--max-sandboxes={COUNT}")]);
    let (own_before, machine_before) =
        (memory::proportional_mb(server.pid()), memory::available_mb());
    let ids: Vec<_> = (0..COUNT).map(|_| server.new_sandbox(json!({}))).collect();
    for id in &ids {
        assert!(server.exec_in(("x-sandbox", id), "echo used > f").contains("[exit code: 0]"));
        assert!(
            server.post("read", json!({"path": "f"}), &[("x-sandbox", id)]).body.contains("used")
        );
    }
    let each = [
        memory::proportional_mb(server.pid()) - own_before,
        machine_before - memory::available_mb(),
    ]
    .map(|all| all / COUNT as f64);
    let [processes, machine] = each.map(|size| format!("{size:.2} MB"));
    let target = verdict("≤ 4 MB", each.iter().all(|&size| size <= 4.0));
    row([
        &format!("Each of {COUNT} live sandboxes"),
        &processes,
        "with the kernel's share",
        &machine,
        "",
        &target,
    ]);
}

fn pods() {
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
    let time = format!("{:.1} s", start.elapsed().as_secs_f64());
    row([&format!("{COUNT} pods seeded, used and removed at once"), &time, "", "", "", ""]);
}

/// What a gateway pays for each pod that persists.
fn lasting_pods() {
    const COUNT: usize = 20;
    let server = Site::with_backends().serve(&["--allow-runtime=k8s:*"]);
    let create = || server.separate(json!({"runtime": format!("k8s:{IMAGE}"), "persist": true}));
    // The first pod also starts the gateway's one watch.
    let (first, pause) = (create(), || std::thread::sleep(Duration::from_secs(30)));
    pause();
    let (before, cpu_before) = (memory::proportional_mb(server.pid()), cpu_ms(server.pid()));
    let each_mb =
        || format!("{:.2} MB", (memory::proportional_mb(server.pid()) - before) / COUNT as f64);
    let start = Instant::now();
    let pods = Vec::from_iter((0..COUNT).map(|_| create()));
    let creating = start.elapsed().as_secs_f64() * 1000.0 / COUNT as f64;
    pause();
    let (idle, cpu) = (each_mb(), (cpu_ms(server.pid()) - cpu_before) / COUNT as f64);
    row([
        "Create a pod that persists",
        &ms(creating),
        "the gateway's CPU time, with kubectl's",
        &ms(cpu),
        "",
        "",
    ]);

    let use_each = || {
        let start = Instant::now();
        pods.iter().for_each(|pod| drop(pod.sh("true")));
        ms(start.elapsed().as_secs_f64() * 1000.0 / COUNT as f64)
    };
    let (woken, awake) = (use_each(), {
        use_each();
        use_each()
    });
    row(["A command in such a pod", &awake, "the first after an idle time", &woken, "", ""]);
    row(["The gateway's memory for each of 20 in use", &each_mb(), "idle", &idle, "", ""]);
    pods.iter().chain([&first]).for_each(|pod| drop(pod.ok("DELETE", "", "")));
}

/// Of a process, and of the children that it has waited for.
fn cpu_ms(pid: u32) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let ticks = status.split(' ').skip(13).take(4).map(|field| field.parse::<f64>().unwrap());
    ticks.sum::<f64>() * 1000.0 / rustix::param::clock_ticks_per_second() as f64
}
