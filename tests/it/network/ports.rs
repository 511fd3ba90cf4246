use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use serde_json::json;

use super::{fetch, request, send};
use crate::harness::{Site, Website, free_port};

behind_every_proxy!(a_port_of_the_host_is_there_only_if_named);

fn a_port_of_the_host_is_there_only_if_named(site: &Site, runtime: &str) {
    let (named, other) = (Website::plain(), Website::plain());
    let server = site.serve_on(runtime, &[&format!("--host-port={}", named.port)]);
    assert_eq!(
        server
            .sh(&format!("({}) | wc -c", send(named.port, &request("GET /zeros/9000000", ""))))
            .trim(),
        "9000044"
    );
    assert_has!(site.last_call(), {"tool": "connect", "params": {"host": "localhost", "port": named.port}});
    assert_contains!(server.sh_fails(&send(other.port, &request("GET /", ""))), "--host-port PORT");
    assert_eq!(other.connections(), 0);
}

fn an_agent_serves_a_page_and_drives_a_repl(site: &Site, runtime: &str) {
    let port = free_port();
    let server = site.serve_on(runtime, &[&format!("--publish={port}:8000")]);
    let get = || {
        let mut connection = TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _ = connection
            .write_all(b"GET /page HTTP/1.0\r\n\r\n")
            .and(connection.shutdown(Shutdown::Write));
        let mut page = String::new();
        let _ = connection.read_to_string(&mut page);
        page
    };
    let process = |params| server.text("process", params);
    server.write("page", "from inside");
    let command = "python3 -m http.server --bind 127.0.0.1 8000";
    let started =
        process(json!({"action": "start", "command": command, "wait_for": "Serving HTTP"}));
    assert!(started.ends_with("[process 1: running]"), "{started}");
    assert_contains!(get(), "from inside");
    assert_contains!(process(json!({"action": "read", "id": 1, "wait_for": "GET /page"})), " 200 ");
    // For a program that sends even localhost to the proxy.
    assert_contains!(fetch(&server, "GET http://localhost:8000/page"), "from inside");

    process(json!({"action": "start", "command": "python3", "terminal": true, "wait_for": ">>> "}));
    let enter =
        |input| process(json!({"action": "write", "id": 2, "input": input, "wait_for": ">>> $"}));
    enter("x = 6\n");
    assert_eq!(enter("x * 7\n"), "x * 7\n42\n>>> \n[process 2: running]");
    process(
        json!({"action": "write", "id": 2, "input": "print('in', 'loop'); __import__('time').sleep(600)\n", "wait_for": "in loop"}),
    );
    assert_contains!(enter("\u{3}"), "KeyboardInterrupt");
    assert_contains!(enter("x\n"), "\n6\n");
    assert_contains!(
        process(json!({"action": "write", "id": 2, "eof": true, "timeout": 60})),
        "[process 2: exit code 0]"
    );

    process(json!({"action": "kill", "id": 1}));
    assert_eq!(get(), "");
}

#[test]
#[ignore = "needs Python"]
fn a_dev_server_and_a_repl_work_natively() {
    an_agent_serves_a_page_and_drives_a_repl(&Site::new(), "sandbox");
}

mod python_backends {
    use super::*;

    #[test]
    #[ignore = "needs .ci/backends"]
    fn a_dev_server_and_a_repl_work_in_docker() {
        an_agent_serves_a_page_and_drives_a_repl(
            &Site::with_backends(),
            "docker:localhost/python:3",
        );
    }

    #[test]
    #[ignore = "needs .ci/backends"]
    fn a_dev_server_and_a_repl_work_in_a_pod() {
        an_agent_serves_a_page_and_drives_a_repl(&Site::with_backends(), "k8s:localhost/python:3");
    }
}

#[test]
fn a_port_that_cannot_be_had_stops_start_up() {
    let (site, taken) = (Site::new(), Website::plain().port);
    assert_contains!(
        site.refusal(&[&format!("--publish={taken}")]),
        format!("cannot publish on 127.0.0.1:{taken}")
    );
    assert_contains!(
        site.refusal(&["--publish=9000", "--host-port=9000"]),
        "both published and the host's"
    );
    assert_contains!(site.refusal(&["--host-port=80"]), "from 1024 to 65535");
}
