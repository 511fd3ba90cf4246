//! Signals during a call, and during an undo.

use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use super::{changes, tree};
use crate::harness::{Keyboard, Server, Site, eventually, kill};

const COMMAND: &str = "touch ours; sleep 300";

/// The user writes a file after toolgate has ended, and then undoes the call that was cut off.
#[track_caller]
fn assert_settled(site: &Site) {
    site.put("theirs", "");
    assert_eq!(changes(&site.last_call()), ["created ours"]);
    site.says(&["undo"]);
    assert_eq!(site.sh("ls"), "theirs\n");
}

#[test]
fn a_hangup_settles_the_calls_of_serve() {
    let site = Site::new();
    let server = site.serve(&[]);
    let _running = server.begin(json!({"tool": "exec", "params": {"command": COMMAND}}));
    eventually("it runs", || site.path("ours").exists());
    assert!(server.stop(Signal::HUP).0.success());
    assert_settled(&site);
}

#[test]
fn a_closed_terminal_settles_the_calls_of_run_and_mcp() {
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client});
    let call = json!({"name": "exec", "arguments": {"command": COMMAND}});
    let requests = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}),
    ];
    let requests: String = requests.iter().map(|request| format!("{request}\n")).collect();
    for (args, keys) in
        [(format!("run sh -c '{COMMAND}'"), ""), ("mcp --tools=exec".into(), &requests)]
    {
        let site = Site::new();
        let mut keyboard = Keyboard::open(&site, &args);
        keyboard.type_until(keys, "");
        eventually("it runs", || site.path("ours").exists());
        let Keyboard { master, mut child } = keyboard;
        drop(master);
        eventually(&args, || child.try_wait().unwrap().is_some());
        assert_settled(&site);
    }
}

#[test]
fn under_nohup_a_hangup_is_ignored() {
    let site = Site::new();
    let mut command = site.program("sh");
    command.args(["-c", "exec nohup $TOOLGATE serve --port=0 --tools=all"]);
    let server = Server::start(&site, command);
    kill(server.pid(), Signal::HUP);
    assert_eq!(server.sh("echo alive"), "alive\n");
}

#[test]
fn an_interrupted_undo_leaves_no_temporary_file() {
    let site = Site::new();
    (0..1500).for_each(|n| drop(site.put(&format!("d{}/f{n}", n % 10), n.to_string())));
    let before = tree(&site.workspace);
    let interrupt = |is_repeated: bool| {
        site.says(&["run", "sh", "-c", "rm -r d*"]);
        let mut command = site.toolgate(&["undo"]);
        let mut undo = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        while !site.path("d1").exists() && undo.try_wait().unwrap().is_none() {}
        kill(undo.id(), Signal::INT);
        if is_repeated && undo.stderr.as_mut().unwrap().read(&mut [0]).unwrap() > 0 {
            kill(undo.id(), Signal::INT);
        }
        undo.wait().unwrap()
    };
    assert!(interrupt(false).success());
    assert!(tree(&site.workspace) == before);

    interrupt(true);
    // The worker may outlive the command for a moment.
    eventually("the undo is complete", || {
        site.toolgate(&["undo", "--since=1h"]).output().unwrap();
        site.sh("find . -name 'f*' | wc -l") == "1500\n"
    });
    assert!(tree(&site.workspace) == before);
}
