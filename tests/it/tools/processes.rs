use serde_json::{Value, json};

use crate::harness::{Server, Site, eventually};

on_every_runtime!(
    a_program_is_driven_over_several_calls,
    a_terminal_is_given_on_request,
    a_flood_is_bounded_and_a_kill_ends_the_whole_family,
);

fn process(server: &Server, params: Value) -> String {
    server.text("process", params)
}

fn a_program_is_driven_over_several_calls(server: &Server) {
    let command = "echo '(ready)'; while read line; do echo got $line >&2; done; exit 3";
    let started = server
        .call("process", json!({"action": "start", "command": command, "wait_for": "(ready)"}));
    assert_has!(started, {"plain_text_response": "(ready)\n\n[process 1: running]", "id": 1, "running": true});
    let answer = process(
        server,
        json!({"action": "write", "id": "1", "input": "größe\n", "wait_for": "^got g.*e$"}),
    );
    assert_eq!(answer, "got größe\n\n[process 1: running]");
    let silent =
        process(server, json!({"action": "read", "id": 1, "wait_for": "got", "timeout": 0.05}));
    assert_eq!(silent, "\n[process 1: running; wait_for has not matched]");
    assert_contains!(process(server, json!({"action": "list"})), "1: running: echo");

    let ended = server.call(
        "process",
        json!({"action": "write", "id": 1, "input": "last\n", "eof": true, "timeout": 60}),
    );
    assert_has!(ended, {"plain_text_response": "got last\n\n[process 1: exit code 3]", "exit_code": 3});
    assert_contains!(
        server.failure("process", json!({"action": "write", "id": 1, "input": "x"})),
        "takes no more input"
    );
    assert_contains!(
        server.failure("process", json!({"action": "read", "id": 2})),
        "there is no process 2"
    );
    assert_contains!(server.failure("process", json!({"action": "read"})), "needs the id");
}

fn a_terminal_is_given_on_request(server: &Server) {
    let command = r"test -t 0 && printf '\033[1mterminal\033[0m\n'";
    let start = |terminal| {
        server.call(
            "process",
            json!({"action": "start", "command": command, "terminal": terminal, "timeout": 60}),
        )
    };
    let (without, with) = (start(false), start(true));
    assert_has!(without, {"plain_text_response": format!("\n[process {}: exit code 1]", without["id"])});
    assert_has!(with, {"plain_text_response": format!("terminal\n\n[process {}: exit code 0]", with["id"])});
}

fn a_flood_is_bounded_and_a_kill_ends_the_whole_family(server: &Server) {
    let command = "(trap '' TERM; exec sleep 600) & echo $! > pid; yes | head -c 100000000; echo last; touch done; wait";
    let id =
        &server.call("process", json!({"action": "start", "command": command, "timeout": 0}))["id"];
    server.sh("until test -e done; do sleep 0.05; done");
    let output = process(server, json!({"action": "read", "id": id, "wait_for": "last"}));
    assert!(
        output.contains("earlier bytes were dropped")
            && output.contains("y\nlast\n")
            && output.len() < 17_000
    );
    assert!(server.peak_memory() < 64);

    let is_alive = "grep -s '^State:.[^Z]' /proc/$(cat pid)/status";
    server.sh(is_alive);
    assert_contains!(
        process(server, json!({"action": "kill", "id": id})),
        format!("[process {id}: exit code 143]")
    );
    eventually("its child is dead", || server.exec(is_alive).starts_with('\n'));
}

#[test]
fn there_is_a_limit_on_running_processes_and_ended_ones_make_way() {
    let server = Site::new().serve(&[]);
    let start = json!({"action": "start", "command": "sleep 600", "timeout": 0});
    (0..64).for_each(|_| drop(process(&server, start.clone())));
    assert_contains!(server.failure("process", start.clone()), "64 processes are running");
    process(&server, json!({"action": "kill", "id": 7}));
    assert_contains!(process(&server, start), "running");
}

#[test]
fn input_that_is_not_read_does_not_hang_the_call() {
    let server = Site::new().serve(&[]);
    process(&server, json!({"action": "start", "command": "sleep 600", "timeout": 0}));
    let write = json!({"action": "write", "id": 1, "input": "x".repeat(2 << 20)});
    assert_contains!(server.failure("process", write), "is not reading its input");
}

#[test]
fn a_rule_for_exec_covers_it() {
    let site = Site::new();
    let start = json!({"action": "start", "command": "echo ran"});
    assert_contains!(process(&site.serve(&[]), start.clone()), "ran");
    site.configure("{permissions: [{tool: 'exec', action: 'deny'}]}");
    assert_contains!(site.serve(&[]).failure("process", start), "process is denied");
}

#[test]
fn what_the_proxy_blocks_in_the_background_is_told_at_the_next_read() {
    let server = Site::new().serve(&[]);
    let command = r"read; exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'CONNECT a.localhost:9 HTTP/1.1\r\n\r\n' >&3; cat <&3 > /dev/null";
    process(&server, json!({"action": "start", "command": command, "timeout": 0}));
    let output =
        process(&server, json!({"action": "write", "id": 1, "input": "\n", "timeout": 60}));
    assert_contains!(output, "[note: blocked a.localhost:9");
    let log = server.site.log(&[]);
    assert_has!(log[2], {"tool": "connect", "parent": log[0]["id"]});
}

#[test]
fn a_kill_reaches_what_an_ended_command_left_behind() {
    let server = Site::new().serve(&[]);
    let command = "nohup sleep 600 > /dev/null 2>&1 & echo $! > pid";
    assert_contains!(
        process(&server, json!({"action": "start", "command": command, "timeout": 60})),
        "exit code 0"
    );
    server.sh("kill -0 $(cat pid)");
    process(&server, json!({"action": "kill", "id": 1}));
    eventually("it is dead", || server.exec("kill -0 $(cat pid)").contains("No such process"));
}
