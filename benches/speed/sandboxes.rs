//! What an evaluation pays for each sandbox, on a project of 7,000 files and 45 MB.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Separate, Server, Site, eventually};
use crate::race::Target::Times;
use crate::race::{ms, race, succeed};
use crate::report::{row, verdict};
use crate::{memory, tree};

const ROUNDS: usize = 5;
const TEST: &str = "grep -q patched part0/module0/file0.rs";

pub(crate) fn all() {
    let site = Site::with_backends();
    tree::source_code_of(&site.path("~/project"), 7000, 45_000_000);
    site.sh("tar -cf ~/project.tar -C ~/project .");
    let archive = fs::read(site.path("~/project.tar")).unwrap();
    let server = site.serve(&["--max-sandboxes=256"]);
    let seeded = || {
        let sandbox = server.separate(json!({}));
        sandbox.ok("PUT", "/files", &archive);
        sandbox
    };

    let template = seeded();
    memory_of(&server, seeded);
    let new_folder = || site.path(&format!("~/{}", fastrand::u64(..)));
    let untar = || {
        let folder = new_folder();
        fs::create_dir(&folder).unwrap();
        succeed(
            site.program("tar").arg("-xf").arg(site.path("~/project.tar")).arg("-C").arg(folder),
        );
    };
    race("Create a sandbox, and seed it by upload", ROUNDS, || drop(seeded()))
        .against("`tar -x`", Times(1.5), untar)
        .run();
    let unseen = std::cell::RefCell::new(Vec::from_iter(
        (0..2 * ROUNDS).map(|round| with_new_content(&archive, round)),
    ));
    let seed_unseen =
        || drop(server.separate(json!({})).ok("PUT", "/files", unseen.borrow_mut().pop().unwrap()));
    race("With files that no earlier sandbox had", ROUNDS, seed_unseen)
        .against("`tar -x`", Times(1.5), untar)
        .run();
    let snapshot = template.snapshot();
    for (work, from) in [("Fork it", &template.id), ("Start from a snapshot", &snapshot)] {
        race(work, ROUNDS, || drop(server.separate(json!({"from": from}))))
            .against("`cp -a`", Times(1.0), || {
                succeed(site.program("cp").arg("-a").arg(site.path("~/project")).arg(new_folder()));
            })
            .run();
    }
    episodes(&server, &snapshot);
}

/// Changes the first bytes of every file, each of which starts a block of the archive.
fn with_new_content(archive: &[u8], round: usize) -> Vec<u8> {
    let mut archive = archive.to_vec();
    archive
        .chunks_mut(512)
        .filter(|block| block.starts_with(b"    let "))
        .for_each(|block| block[0] = b'a' + round as u8);
    archive
}

/// Also times the deleting.
fn memory_of<'a>(server: &'a Server, seeded: impl Fn() -> Separate<'a>) {
    const COUNT: usize = 20;
    let held = || {
        // An idle sandbox, and the gateway's allocator, give memory back after a pause.
        std::thread::sleep(Duration::from_secs(12));
        memory::proportional_mb(server.pid())
    };
    let before = held();
    let sandboxes = Vec::from_iter((0..COUNT).map(|_| seeded()));
    sandboxes.iter().for_each(|sandbox| drop(sandbox.sh("true")));
    let in_use = (memory::proportional_mb(server.pid()) - before) / COUNT as f64;
    let each = (held() - before) / COUNT as f64;

    let delete = |sandbox: &Separate| {
        let start = Instant::now();
        sandbox.ok("DELETE", "", "");
        start.elapsed().as_secs_f64() * 1000.0
    };
    let slowest = sandboxes.iter().map(delete).fold(0.0, f64::max);
    eventually("they go", || crate::harness::descendants(server.pid()).len() < COUNT);
    let kept = (held() - before) / COUNT as f64;
    let (each_text, kept) = (format!("{each:.2} MB"), format!("{kept:.2} MB"));
    let target = verdict("≤ 3 MB", each <= 3.0);
    let in_use = [format!("{in_use:.2} MB"), verdict("≤ 3 MB", in_use <= 3.0)];
    row([
        "Memory for each of 20 seeded sandboxes, just after a command",
        &in_use[0],
        "",
        "",
        "",
        &in_use[1],
    ]);
    row(["After ten idle seconds", &each_text, "once they are deleted", &kept, "", &target]);
    row([
        "`DELETE`, the slowest of those 20",
        &ms(slowest),
        "",
        "",
        "",
        &verdict("≤ 50 ms", slowest <= 50.0),
    ]);
}

fn episodes(server: &Server, snapshot: &str) {
    let mean_ms = |count: u32, episode: &dyn Fn()| {
        let start = Instant::now();
        (0..count).for_each(|_| episode());
        (start.elapsed() / count).as_secs_f64() * 1000.0
    };
    let docker = mean_ms(20, &|| {
        server.site.sh(&format!(
            "id=$(docker run -d --network=none -w /work localhost/busybox:1); docker cp ~/project/. $id:/work
            echo patched | docker exec -i $id tee part0/module0/file0.rs; docker exec $id {TEST}
            docker diff $id | grep file0.rs; docker rm -f $id"
        ));
    });
    let ours = mean_ms(200, &|| {
        let sandbox = server.separate(json!({"from": snapshot}));
        sandbox.ok("PUT", "/file?path=part0/module0/file0.rs", "patched\n");
        sandbox.sh(TEST);
        assert_eq!(sandbox.changed(""), "part0/module0/file0.rs");
        sandbox.ok("DELETE", "", "");
    });
    let ratio = ours / docker;
    row([
        "Each of 200 episodes: fork, patch, test, diff and delete",
        &ms(ours),
        "`docker run` and `docker cp`, 20 times",
        &ms(docker),
        &format!("{ratio:.3}"),
        &verdict("≤ 0.2", ratio <= 0.2),
    ]);
}
