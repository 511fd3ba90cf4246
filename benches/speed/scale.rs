//! Ten times the work should take about ten times as long, and work that does not grow should take no longer.

use serde_json::json;

use crate::client::read_at_once;
use crate::harness::{Server, Site};
use crate::race::Target::Times;
use crate::race::{race, succeed};
use crate::tree;

const TENTH: &str = "a tenth of that";
/// Ten times as long, with the same fifth for noise that a row of constant work has.
const IN_STEP: f64 = 12.0;

pub(crate) fn all() {
    files();
    file_size();
    wide_folder();
    deep_tree();
    let server = Site::new().serve(&[]);
    server.write("page", &tree::page());
    race("160 clients, 100 reads each", 7, || read_at_once(&server.url, 160, 100))
        .against(TENTH, Times(IN_STEP), || read_at_once(&server.url, 16, 100))
        .run();
}

fn files() {
    let [many, few] = [100_000, 10_000].map(|count| {
        let site = Site::with_repository();
        tree::small_files(&site.workspace, count);
        site.serve(&["--hide", "*.pem"])
    });
    let compare = |work: &str, rounds, target, job: &dyn Fn(&Server)| {
        race(work, rounds, || job(&many)).against(TENTH, Times(target), || job(&few)).run();
    };
    compare("`exec true` among 100,000 files, with `--hide`", 1000, 1.2, &|server| {
        drop(server.sh("true"))
    });
    compare("A write there", 200, 1.2, &|server| {
        server.write("d0/new", &fastrand::u64(..).to_string())
    });
    compare("A command that makes a hard link there", 100, 1.2, &|server| {
        drop(server.sh(&format!("ln d1/f{} d0/{}", fastrand::u8(100..200), fastrand::u64(..))))
    });
    compare("Glob them", 20, IN_STEP, &|server| {
        drop(server.call("file_glob_search", json!({"path": ".", "include": "f42"})))
    });
    compare("Grep them", 20, IN_STEP, &|server| {
        drop(server.call("grep_search", json!({"path": ".", "pattern": "absent"})))
    });
    compare("A cold start there", 20, IN_STEP, &|server| {
        succeed(&mut server.site.toolgate(&["run", "true"]))
    });
    let write_and_undo = |server: &Server| {
        server.write("d2/new", "undone");
        succeed(&mut server.site.toolgate(&["undo"]))
    };
    compare("A write there, and `toolgate undo`", 20, IN_STEP, &write_and_undo);

    let [many, few] = [&many, &few].map(|server| server.site.serve(&[]));
    race("The same without `--hide`", 40, || write_and_undo(&many))
        .against(TENTH, Times(1.2), || write_and_undo(&few))
        .run();
}

fn wide_folder() {
    let [many, few] = [90_000, 9_000].map(|count| {
        let site = Site::new();
        (0..count).for_each(|file| drop(site.put(&format!("wide/{file}"), "")));
        site.serve(&[])
    });
    let write = |server: &Server| server.write("wide/new", &fastrand::u64(..).to_string());
    race("A write in a folder of 90,000 files", 200, || write(&many))
        .against(TENTH, Times(1.2), || write(&few))
        .run();
}

fn deep_tree() {
    let [deep, shallow] = [(); 2].map(|()| Site::new().serve(&[]));
    let make_and_undo = |server: &Server, depth| {
        server.sh(&format!("mkdir -p {}", "d/".repeat(depth)));
        assert_eq!(server.operate("POST", "/api/undo", json!({})).status, 200);
    };
    race("`mkdir -p` 600 deep, and its undo", 10, || make_and_undo(&deep, 600))
        .against(TENTH, Times(IN_STEP), || make_and_undo(&shallow, 60))
        .run();
}

fn file_size() {
    let server = Site::new().serve(&[]);
    let text = |lines: usize| {
        (0..lines).map(|line| format!("{line:099}\n")).collect::<String>() + "state 0\n"
    };
    let (large, small) = (text(200_000), text(20_000));
    let compare = |work: &str, job: &dyn Fn(&str, &str)| {
        race(work, 10, || job("large", &large))
            .against(TENTH, Times(IN_STEP), || job("small", &small))
            .run();
    };
    compare("Write 20 MB", &|name, text| server.write(name, text));
    compare("Edit it twice", &|name, _| {
        server.edit(name, "state 0", "state 1");
        server.edit(name, "state 1", "state 0");
    });
    compare("Grep it", &|name, _| {
        drop(server.call("grep_search", json!({"path": name, "pattern": "state"})))
    });
}
