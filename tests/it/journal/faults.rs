use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::json;

use super::{FILE, database};
use crate::harness::{Server, Site, eventually};

#[test]
fn after_kill_9_under_load_every_effect_is_in_the_log() {
    let site = Site::new();
    let server = site.serve(&[]);
    let params = json!({"command": "touch slow; echo up; sleep 600"});
    let mut slow = server.begin(json!({"tool": "exec", "params": params, "stream": true}));
    Server::read_until(&mut slow, "up");

    let address = server.address().to_owned();
    let write = |path: String| {
        let body = json!({"tool": "write", "params": {"path": path, "content": ""}}).to_string();
        let (mut connection, mut reply) = (TcpStream::connect(&address).ok()?, String::new());
        let request =
            format!("POST /tools HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        connection.write_all(request.as_bytes()).ok()?;
        connection.read_to_string(&mut reply).ok()?;
        reply.contains("written").then_some(path)
    };
    let files = || site.workspace.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let acknowledged: Vec<String> = std::thread::scope(|scope| {
        let load = |client| {
            move || (0..).map_while(|n| write(format!("f{client}-{n}"))).collect::<Vec<_>>()
        };
        let clients: Vec<_> = (0..8).map(|client| scope.spawn(load(client))).collect();
        eventually("there is load", || files().count() > 300);
        server.stop(Signal::KILL);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    let log = site.log(&[]);
    assert_has!(log[0], {"params": params, "status": "unfinished", "exit_code": null});
    let statuses: HashMap<_, _> = log[1..]
        .iter()
        .map(|call| (call["params"]["path"].as_str().unwrap(), &call["status"]))
        .collect();
    for file in files().map(|name| name.into_string().unwrap()).filter(|name| name.starts_with('f'))
    {
        let status = statuses[&*file];
        assert!(
            status == "done" || (status == "unfinished" && !acknowledged.contains(&file)),
            "{file}"
        );
    }
}

#[test]
fn several_processes_share_one_journal() {
    let site = Site::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let server = site.serve(&[]);
                (0..200).for_each(|_| drop(server.call("get_datetime", json!({}))));
            });
        }
    });
    let log = site.log(&[]);
    assert_eq!(log.iter().filter(|call| call["status"] == "done").count(), 800);
}

#[test]
fn a_call_that_cannot_be_recorded_does_not_run() {
    let server = Site::new().serve(&[]);
    let (site, rival) = (&server.site, database(&server.site));
    server.write("allowed", "");

    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_contains!(
        server.cannot_write("refused"),
        "the journal cannot be written: database is locked"
    );
    rival.execute_batch("ROLLBACK").unwrap();
    server.write("allowed", "again");

    site.sh(&format!("rm {FILE}*"));
    assert_contains!(server.cannot_write("refused"), "moved or deleted");
    assert!(!site.path("refused").exists());
    assert_contains!(server.get("/metrics", &[]).body, "toolgate_journal_errors_total 2");
}

#[test]
fn a_read_that_cannot_be_recorded_gives_no_result() {
    let server = Site::new().serve(&[]);
    let (site, rival) = (&server.site, database(&server.site));
    site.put("note", "text\n");
    assert_eq!(server.read("note"), "text\n");
    assert_has!(site.last_call(), {"tool": "read_file", "status": "done"});

    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_contains!(
        server.cannot_read("note"),
        "the journal cannot be written: database is locked"
    );
    rival.execute_batch("ROLLBACK").unwrap();
    eventually("the refusal is logged", || site.last_call()["status"] == "refused");
    site.sh(&format!("rm {FILE}*"));
    assert_contains!(server.cannot_read("note"), "moved or deleted");
}

#[test]
fn a_caller_that_goes_while_another_process_writes_is_logged() {
    let server = Site::new().serve(&[]);
    let (site, rival) = (&server.site, database(&server.site));
    let metrics = || server.get("/metrics", &[]).body;
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    // Nothing shows that a request has been read, until its caller has gone.
    eventually("one is given up", || {
        let _connection = server.begin(json!({"tool": "get_info"}));
        metrics().contains("cancelled")
    });
    rival.execute_batch("ROLLBACK").unwrap();
    eventually("it is logged", || site.log(&[]).iter().any(|call| call["status"] == "cancelled"));
}

#[test]
fn an_end_that_cannot_be_written_at_once_is_written_later() {
    let server = Site::new().serve(&["--no-undo"]);
    let (site, rival) = (&server.site, database(&server.site));
    let command = "touch begun; until [ -e go ]; do sleep 0.05; done";
    let mut call = server.begin(json!({"tool": "exec", "params": {"command": command}}));
    eventually("it runs", || site.path("begun").exists());
    rival.execute_batch("BEGIN IMMEDIATE").unwrap();
    site.put("go", "");
    Server::read_until(&mut call, "exit code: 0");
    rival.execute_batch("ROLLBACK").unwrap();
    eventually("its end is logged", || site.last_call()["status"] == "done");
}

#[test]
fn a_full_disk_stops_calls_and_loses_none() {
    let site = Site::new();
    let set_up =
        "J=~/.local/state/toolgate/journal && mkdir -p $J && mount -t tmpfs -o size=400k none $J";
    let server = site.serve_unshared("-Urm", set_up, "--unsecure").unwrap();
    let write = |n: &usize| {
        server.post("write_file", json!({"path": n.to_string(), "content": ""}), &[]).body
    };
    let refused = (0..1000).find(|n| !write(n).contains("successfully")).unwrap();
    assert!(refused > 0 && !site.path(&refused.to_string()).exists());
    assert_contains!(write(&refused), "the journal cannot be written: database or disk is full");
}

#[test]
fn a_journal_that_cannot_be_opened_stops_start_up_and_is_left_alone() {
    let site = Site::new();
    site.put(FILE, "no database, but somebody's text");
    assert_contains!(site.refusal(&[]), "cannot open the journal");
    assert_eq!(site.get(FILE), "no database, but somebody's text");

    site.put(FILE, "");
    database(&site).pragma_update(None, "user_version", 99).unwrap();
    assert_contains!(site.refusal(&[]), "it has format 99");
    assert_contains!(site.complains(&["log"]), "upgrade toolgate");
}
