//! Drafts, applies, lasting sandboxes, forks and direct connections, while toolgate is killed at random.
//!
//! Each round starts some work, kills toolgate somewhere within it, and checks what the earlier rounds were told.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;
use serde_json::json;

use super::setting;
use crate::harness::{Separate, Site, Website, eventually, stderr};

const FILES: usize = 20;

/// Kills `command` at a random point of the time that it `usually` takes. Returns whether it had succeeded by then.
fn run_or_kill(mut command: Command, usually: Duration, random: &mut Rng) -> bool {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(usually.mul_f64(1.3 * random.f64()));
    child.kill().unwrap();
    child.wait().unwrap().success()
}

/// Runs `command` to its end, once a toolgate that was killed has let go. Returns how long that took.
fn finish(mut command: Command) -> Duration {
    let mut took = Duration::ZERO;
    eventually("the draft is free", || {
        let began = Instant::now();
        let output = command.output().unwrap();
        took = began.elapsed();
        // A child that the killed toolgate was starting holds its locks for a moment longer.
        let is_locked =
            ["in use", "is being applied"].iter().any(|why| stderr(&output).contains(why));
        assert!(output.status.success() || is_locked, "{}", stderr(&output));
        output.status.success()
    });
    took
}

#[test]
#[ignore = "takes long"]
fn a_draft_and_its_apply_lose_nothing() {
    let (site, mut random) = (Site::with_repository(), Rng::with_seed(setting("SOAK_SEED", 1)));
    let (mut work_time, mut apply_time, mut kills) = (Duration::ZERO, Duration::ZERO, 0);
    let versions = || {
        Vec::from_iter(
            (1..=FILES).map(|file| site.get(&format!("file{file}")).trim().parse::<u64>().unwrap()),
        )
    };
    site.sh(&format!("for file in $(seq {FILES}); do echo 0 > file$file; done"));
    for round in 1..=setting("SOAK_ROUNDS", 6) {
        let script = format!("for file in $(seq {FILES}); do echo {round} > file$file; done");
        let work = || site.toolgate(&["run", "--draft=soak", "--", "sh", "-c", &script]);
        if !run_or_kill(work(), work_time, &mut random) {
            (work_time, kills) = (finish(work()), kills + 1);
        }
        assert_eq!(versions(), [round - 1; FILES], "the draft has leaked");

        let apply = || site.toolgate(&["apply", "soak"]);
        if !run_or_kill(apply(), apply_time, &mut random) {
            assert!(versions().iter().all(|version| (round - 1..=round).contains(version)));
            (apply_time, kills) = (finish(apply()), kills + 1);
        }
        assert_eq!(versions(), [round; FILES]);
    }
    println!("{kills} runs and applies were killed");
}

#[test]
#[ignore = "takes long"]
fn lasting_sandboxes_and_their_forks_lose_nothing() {
    let (site, website, mut random) =
        (Site::new(), Website::plain(), Rng::with_seed(setting("SOAK_SEED", 1)));
    let serve = || site.serve(&[&format!("--allow-net=db.localhost:{}", website.port)]);
    let fetch = format!(
        r"(printf 'GET / HTTP/1.0\r\n\r\n' >&3; grep -q hello <&3) 3<>/dev/tcp/db.localhost/{}",
        website.port
    );
    let (mut id, mut expected) = (serve().separate(json!({"persist": true})).id, String::new());
    for round in 0..setting("SOAK_ROUNDS", 6) {
        let server = serve();
        let parent = Separate { server: &server, id };
        assert_eq!(
            parent.sh(&format!("touch lines; cat lines; {fetch}; echo {round} >> lines")),
            expected
        );
        expected += &format!("{round}\n");
        id = server.separate(json!({"from": parent.id, "persist": true})).id;
        let fork = Separate { server: &server, id: id.clone() };
        assert_contains!(fork.changed(""), "lines");
        // This also removes any fork that the last kill came too late for.
        for other in server
            .get("/sandboxes", &[])
            .json()
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["id"] != id)
        {
            Separate { server: &server, id: other["id"].as_str().unwrap().into() }
                .ok("DELETE", "", "");
        }

        let busy =
            json!({"command": format!("while {fetch}; do date > busy; done"), "background": true});
        fork.exec(busy);
        let body = json!({"from": id, "persist": true}).to_string();
        let mut forking = site
            .program("curl")
            .args(["-s", &format!("{}/sandboxes", server.url), "-d", &body])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(Duration::from_millis(random.u64(..80)));
        server.stop(Signal::KILL);
        forking.wait().unwrap();
    }
    let server = serve();
    assert_eq!(Separate { server: &server, id }.sh("cat lines"), expected);
}
