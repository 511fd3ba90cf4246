use std::fs;

use serde_json::{Value, json};

use super::{bounds, serve};
use crate::harness::{Server, Site};

fn left_out(site: &Site) -> String {
    site.last_call()["changes"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|change| change["left_out"].as_str())
        .collect()
}

/// Of the last call: each file's note, or "shown".
fn diffs(server: &Server) -> Vec<String> {
    let route = format!("/api/calls/{}", server.site.last_call()["id"].as_str().unwrap());
    let shown = server.operate("GET", &route, Value::Null).json();
    shown["diffs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|diff| diff["note"].as_str().unwrap_or("shown").into())
        .collect()
}

/// Links to one file, which are quicker to make than files.
fn crowd(site: &Site, folder: &str, count: usize) {
    let mut original = String::new();
    for (number, name) in (0..count).map(|number| (number, format!("{folder}/{number}"))) {
        match number % 1000 {
            0 => original = site.put(&name, ""),
            _ => fs::hard_link(&original, site.path(&name)).unwrap(),
        }
    }
}

bounds! {
    ignore_files: "The recorded ignore files of one workspace", "4,000 files, and 64 MiB or 1/16 of `undo.maxStoreSize`. An agent's edits may fill half", "Further rules count as an agent's, so they untrack nothing", |site| {
        site.put("last/src/a", "1");
        site.says(&["run", "sh", "-c", "mkdir $(seq 3010); for n in $(seq 3010); do echo x > $n/.gitignore; done"]);
        site.says(&["run", "sh", "-c", "echo src > last/.gitignore"]);
        let copies = rusqlite::Connection::open(site.path("~/.local/state/toolgate/copies/copies.db")).unwrap();
        let rows = copies.query_row("SELECT count(*) FROM ignore_rules", [], |row| row.get::<_, i64>(0));
        assert_eq!(rows, Ok(3001));
        site.says(&["run", "rm", "last/src/a"]);
        assert_eq!(site.last_call()["changes"][0]["path"], "last/src/a");
    };
    logged_text: "A string in the log; all of a call's arguments there", "16 KiB; about 64 KiB", "the middle is left out", |site| {
        let server = serve(site, &[]);
        let logged = |size: usize| {
            server.write("f", &"x".repeat(size));
            site.last_call()["params"]["content"].as_str().unwrap().len()
        };
        assert_eq!(logged(16 << 10), 16 << 10);
        assert!(logged(1 << 20) < 17 << 10);
        server.post("edit_file", json!({"path": "f", "edits": vec![json!({"old_text": "y".repeat(9999), "new_text": ""}); 999]}), &[]);
        assert!(site.last_call()["params"].to_string().len() < 80 << 10);
    };
    copied_file: "A file that undo keeps a copy of", "256 MiB, or `undo.maxFileSize`", "listed as left out", |site| {
        let server = serve(site, &[]);
        server.sh("truncate -s 1M fits");
        assert_eq!(left_out(site), "");
        server.sh("truncate -s 257M long");
        assert_eq!(left_out(site), "too large");
    };
    copied_workspace: "A workspace's copy", "2 GiB, or a quarter of `undo.maxStoreSize`. The last sixteenth is for [small files and git's](tracking.md#when-room-is-short)", "listed as left out", |site| {
        site.configure("{undo: {maxStoreSize: '32m'}}");
        let server = serve(site, &[]);
        server.sh("truncate -s 7M fits");
        assert_eq!(left_out(site), "");
        server.sh("truncate -s 2M more");
        assert_eq!(left_out(site), "past the workspace's limit");
        server.sh("truncate -s 512K up-to-the-reserve");
        assert_eq!(left_out(site), "");
        server.sh("truncate -s 65K large");
        assert_eq!(left_out(site), "past the workspace's limit");
        server.sh("truncate -s 64K small");
        assert_eq!(left_out(site), "");
    };
    mapped_files: "Open files that each scan reads, to find writes through `mmap`", "4 MiB in all", "a file is read only when its times change", |site| {
        let server = serve(site, &[]);
        // The second write goes to a page that is already dirty, and so changes no time.
        let script = "import json, mmap, os, subprocess, sys
memory = mmap.mmap(os.open('f', os.O_RDWR), 0)
call = lambda command: subprocess.run(['curl', '-sf', '--noproxy', '*', sys.argv[1], '-d', json.dumps({'tool': 'exec', 'params': {'command': command}})], check=True)
memory[0] = 49; call('true'); memory[0] = 50; call('rm f')";
        let first_byte = |size: usize| {
            site.put("f", "0".repeat(size));
            server.sh("true");
            let mut python = site.program("python3");
            assert!(python.args(["-c", script, &format!("{}/tools", server.url)]).output().unwrap().status.success());
            site.says(&["undo"]);
            site.get("f").remove(0)
        };
        assert_eq!(first_byte(4 << 20), '2');
        assert_ne!(first_byte((4 << 20) + 1), '0');
    };
    copied_path: "A tracked folder's path", "3,000 bytes", "listed as left out", |site| {
        let (server, path) = (serve(site, &[]), |depth| format!("{}/", "d".repeat(99)).repeat(depth));
        server.sh(&format!("mkdir -p {}", path(30)));
        assert_eq!(left_out(site), "");
        server.sh(&format!("mkdir -p {}", path(31)));
        assert_eq!(left_out(site), "too deep");
    };
    merged_file: "A file in which undo keeps later edits", "4 MiB", "a conflict", |site| {
        let server = serve(site, &[]);
        let undo = |size: usize| {
            site.put("f", format!("first\n{}last\n", format!("{}\n", "x".repeat(1023)).repeat(size >> 10)));
            server.edit("f", "first", "FIRST");
            site.sh("echo later >> f");
            server.operate("POST", "/api/undo", json!({}))
        };
        assert_eq!(undo(3 << 20).status, 200);
        assert_contains!(undo(4 << 20).error(409), "too large to merge");
    };
    listed: "Calls that `/api/calls` lists", "10,000", "the latest are listed", |site| {
        let server = serve(site, &[]);
        server.call("get_datetime", json!({}));
        let columns = "time_us, workspace, writer, caller, tool, decision, decided_by, status, params";
        let copies = format!("INSERT INTO calls (id, {columns}) SELECT calls.id + value, {columns} FROM calls, json_each(?)");
        crate::journal::database(site).execute(&copies, [(1..=10_000).collect::<Value>().to_string()]).unwrap();
        let listed = server.operate("GET", "/api/calls?last=20000", Value::Null).json();
        assert_eq!((listed.as_array().unwrap().len(), &listed[9999]["id"]), (10_000, &site.last_call()["id"]));
    };
    diff: "A file in a diff; all of one call's diffs", "4 MiB; 16 MiB", "not shown", |site| {
        let server = serve(site, &[]);
        server.sh("printf %04194304d 0 > a; printf %04194305d 0 > b; for name in c d e f; do cp a $name; done");
        let too_much = |size| format!("too much to show: 0 bytes became {size}");
        assert_eq!(diffs(&server), ["shown", &too_much(4194305), "shown", "shown", "shown", &too_much(4194304)]);
    };
    #[ignore = "makes 100,000 files"]
    children: "Tracked entries in one folder", "100,000", "the rest are not seen", |site| {
        crowd(site, "wide", 100_000);
        let server = serve(site, &[]);
        server.sh("touch wide/extra seen");
        assert_eq!(site.last_call()["changes"].as_array().unwrap().iter().map(|it| &it["path"]).collect::<Vec<_>>(), ["seen"]);
    };
    #[ignore = "makes 500,000 files; .ci/long runs it"]
    entries: "Tracked entries", "500,000", "further folders are listed as left out", |site| {
        (0..10).for_each(|folder| crowd(site, &folder.to_string(), 49_990));
        let server = serve(site, &[]);
        server.sh("mkdir fits; cd fits; touch $(seq 100)");
        assert_eq!(left_out(site), "");
        server.sh("mkdir late; touch late/file");
        assert_contains!(left_out(site), "past the workspace's limit");
    };
}
