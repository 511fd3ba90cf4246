//! Calls that wait for the operator.

use std::net::TcpStream;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Server, Site, eventually, stdout};

const ASK: &str = "{permissions: [{access: 'execute', action: 'ask'}]}";

fn serve(flags: &[&str]) -> Server {
    let site = Site::new();
    site.configure(ASK);
    site.serve(flags)
}

fn begin(server: &Server, command: &str) -> TcpStream {
    server.begin(json!({"tool": "exec", "params": {"command": command, "decoy": "ls"}}))
}

fn reply(connection: TcpStream) -> String {
    std::io::read_to_string(connection).unwrap()
}

fn id(call: &Value) -> &str {
    call["id"].as_str().unwrap()
}

#[test]
fn an_answer_holds_for_that_one_call() {
    let server = serve(&[]);
    let first = begin(&server, "echo once >> ran");
    let asked = server.waiting(1).remove(0);
    assert_has!(asked, {"params": {"command": "echo once >> ran"}, "cwd": server.site.workspace});
    assert_has!(server.site.last_call(), {"id": asked["id"], "status": "waiting", "decision": "ask"});
    let twin = begin(&server, "echo once >> ran");
    let asked_again = server.waiting(2).remove(1);
    assert!(!server.site.path("ran").exists());

    assert_eq!(server.answer(&asked, json!({"decision": "allow"})).status, 200);
    assert_contains!(reply(first), "[exit code: 0]");
    assert_contains!(
        server.answer(&asked, json!({"decision": "allow"})).error(404),
        "no such call"
    );
    let altered = json!({"decision": "allow", "params": {"command": "ls"}});
    assert_contains!(server.answer(&asked_again, altered).error(400), "unknown field");
    server.answer(&asked_again, json!({"decision": "deny", "note": "not twice"}));
    assert_contains!(reply(twin), "exec is denied: the operator said no: not twice");

    assert_eq!(server.site.get("ran"), "once\n");
    let log = server.site.log(&[]);
    assert_has!(log[0], {"decision": "allow", "decided_by": "operator (api)", "exit_code": 0});
    assert_has!(log[1], {"decision": "deny", "decided_by": "operator (api)", "status": "denied"});
}

#[test]
fn always_covers_the_tool_for_that_agent_in_that_runtime() {
    let site = Site::new();
    site.configure("{permissions: [{access: 'execute', action: 'ask'}], agents: {other: {}}}");
    let server = site.serve(&[]);
    let calls = [begin(&server, "true"), begin(&server, "false")];
    site.says(&["approvals", "allow", id(&server.waiting(2)[0]), "--always"]);
    calls.into_iter().for_each(|call| assert_contains!(reply(call), "[exit code:"));
    assert_eq!(server.sh("echo unasked"), "unasked\n");
    assert_has!(site.last_call(), {"decided_by": "operator (always)"});

    let decision = |headers| {
        server.send("POST", "/tools/explain", headers, r#"{"tool": "exec"}"#).json()["decision"]
            .clone()
    };
    let sandbox = server.new_sandbox(json!({}));
    let elsewhere = [("x-sandbox", &*sandbox)];
    assert_eq!(
        [decision(&[]), decision(&[("x-agent", "other")]), decision(&elsewhere)],
        ["allow", "ask", "ask"]
    );
}

#[test]
fn no_answer_means_no() {
    let site = Site::new();
    site.configure(ASK.replacen('{', "{approvals: {timeoutSeconds: 0.05}, ", 1));
    let error = site.serve(&[]).failure("exec", json!({"command": "touch ran"}));
    assert_contains!(error, "needs the operator's approval, and none came");
    assert_has!(site.last_call(), {"decision": "deny", "decided_by": "timeout"});
    assert!(!site.path("ran").exists());
}

#[test]
fn a_caller_that_has_gone_means_no() {
    let server = serve(&[]);
    for stream in [false, true] {
        let call = server
            .begin(json!({"tool": "exec", "params": {"command": "touch ran"}, "stream": stream}));
        let asked = server.waiting(1).remove(0);
        drop(call);
        server.waiting(0);
        assert_eq!(server.answer(&asked, json!({"decision": "allow"})).status, 404);
        assert_has!(server.site.last_call(), {"decision": "deny", "decided_by": "caller gone"});
    }
    assert!(!server.site.path("ran").exists());
}

#[test]
fn the_end_of_toolgate_means_no() {
    for (signal, by) in [(Signal::TERM, "shutdown"), (Signal::KILL, "no answer")] {
        let server = serve(&[]);
        let (site, _call) = (server.site.clone(), begin(&server, "touch ran"));
        server.waiting(1);
        server.stop(signal);
        assert_has!(site.last_call(), {"decision": "deny", "decided_by": by, "status": "denied"});
        assert_eq!(site.says(&["approvals"]), "no call is waiting\n");
    }
}

#[test]
fn the_command_reaches_every_running_toolgate() {
    let server = serve(&[]);
    let (site, served) = (&server.site, begin(&server, "echo served"));
    server.waiting(1);
    let mut run = site.toolgate(&["run", "echo", "ran"]);
    let run = run.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut waiting = Vec::<Value>::new();
    eventually("both wait", || {
        waiting = serde_json::from_str(&site.says(&["approvals", "--json"])).unwrap();
        waiting.len() == 2
    });
    site.says(&["approvals", "deny", &id(&waiting[0])[..10]]);
    site.says(&["approvals", "allow", id(&waiting[1])]);
    assert_contains!(reply(served), "the operator said no");
    assert_eq!(stdout(&run.wait_with_output().unwrap()), "ran\n");
    assert_has!(site.last_call(), {"tool": "run", "decided_by": "operator (cli)", "exit_code": 0});
    assert_contains!(site.complains(&["approvals", "allow", id(&waiting[0])]), "no call");
}

#[test]
fn an_api_key_can_neither_see_nor_answer() {
    let server = serve(&["--api-key=client-key", "--cors-origins=*"]);
    let key = [("authorization", "Bearer client-key")];
    std::thread::scope(|scope| {
        let call = scope.spawn(|| server.post("exec", json!({"command": "echo ran"}), &key).body);
        let asked = server.waiting(1).remove(0);
        let (route, allow) =
            (format!("/api/approvals/{}", id(&asked)), json!({"decision": "allow"}));
        for headers in [&key[..], &[]] {
            assert_contains!(server.get("/api/approvals", headers).error(401), "operator token");
            assert_contains!(
                server.send("POST", &route, headers, allow.to_string()).error(401),
                "operator token"
            );
        }
        let token = server.banner.split_whitespace().last().unwrap();
        let page = [("authorization", token), ("origin", "https://example.com")];
        assert_contains!(
            server.send("POST", &route, &page, allow.to_string()).error(403),
            "foreign Origin"
        );
        assert_eq!(server.get("/tools", &page[..1]).status, 401);

        assert_eq!(server.answer(&asked, allow).status, 200);
        assert_contains!(call.join().unwrap(), "ran");
    });
    assert_contains!(
        server.site.refusal(&["--api-key=same", "--operator-token=same"]),
        "also an API key"
    );
}

#[test]
fn the_operator_token_never_enters_a_runtime() {
    let site = Site::new();
    for runtime in ["sandbox", "landlock"] {
        let flags =
            ["--tools-runtime", runtime, "--env=SEEN=visible", "--operator-token", "token-1"];
        let mut command = site.serve_command(&flags);
        command.env("TOOLGATE_OPERATOR_TOKEN", "token-2");
        let server = Server::start(&site, command);
        let seen = server
            .exec("env; cat /proc/*/cmdline /proc/*/environ | tr '\\0' ' ' | grep -ao 'token-.'");
        assert_contains!(seen, "SEEN=visible");
        assert_lacks!(seen, "token-1");
        assert_lacks!(seen, "token-2");
        assert_eq!(
            server.get("/api/approvals", &[("authorization", "Bearer token-1")]).status,
            200
        );
    }
    let carried = site.refusal(&["--operator-token=token-1", "--env=X=Bearer token-1"]);
    assert_contains!(carried, "X would carry the operator token");
}

#[test]
fn a_command_cannot_forge_lines_in_a_prompt_or_the_log() {
    let server = serve(&[]);
    let forged = "\ncall 0123456789abcdef\r\u{1b}[2K\u{9b}2K\u{202e}\u{2028}";
    let command = format!("ls{forged}{}; hidden-tail", " ".repeat(20_000));
    let _call = begin(&server, &command);
    let asked = server.waiting(1).remove(0);
    server.post(forged, json!({forged: forged}), &[]);
    let (site, other) = (&server.site, server.site.last_call());

    assert_contains!(site.says(&["approvals"]), "hidden-tail");
    let listed: Value = serde_json::from_str(&site.says(&["approvals", "--json"])).unwrap();
    assert_eq!(listed[0]["params"]["command"], command);
    assert_eq!(site.says(&["log"]).lines().count(), 2);
    let (first, second) = (["show", id(&asked)], ["show", id(&other)]);
    for args in [
        &["approvals"][..],
        &["approvals", "--json"],
        &["log"],
        &["log", "--json"],
        &first,
        &second,
    ] {
        let shown = site.says(args);
        assert!(!shown.contains(['\r', '\u{1b}', '\u{9b}', '\u{202e}', '\u{2028}']), "{args:?}");
        assert_lacks!(shown, "\ncall 0123");
        assert_contains!(shown, "\\u001b[2K");
    }
}
