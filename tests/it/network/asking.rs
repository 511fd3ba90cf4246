use serde_json::json;

use super::tunnel;
use crate::harness::{Server, Site, Website, eventually};

/// With an operator who has just looked, a server, and a command that connects to it twice.
fn attended() -> (Server, Website, String) {
    let (server, website) = (Site::new().serve(&[]), Website::plain());
    server.waiting(0);
    let once = tunnel(&format!("api.localhost:{}", website.port));
    (server, website, format!("{once}; {once}"))
}

#[test]
fn an_operator_can_open_a_host_for_one_command_or_from_now_on() {
    let (server, website, twice) = attended();
    let pages = |answer| {
        std::thread::scope(|scope| {
            let (before, call) = (website.connections(), scope.spawn(|| server.exec(&twice)));
            let asked = server.waiting(1).remove(0);
            assert_has!(asked, {"tool": "connect", "params": {"host": "api.localhost", "port": website.port}});
            assert_eq!(website.connections(), before);
            server.answer(&asked, answer);
            call.join().unwrap().matches("hello").count()
        })
    };
    assert_eq!(pages(json!({"decision": "allow"})), 2);
    assert_eq!(pages(json!({"decision": "deny"})), 0);
    assert_eq!(pages(json!({"decision": "allow", "always": true})), 2);
    assert_eq!(server.exec(&twice).matches("hello").count(), 2);
    assert_has!(server.site.last_call(), {"decided_by": "operator (always)"});
}

#[test]
fn a_question_ends_with_its_command() {
    let (server, website, twice) = attended();
    let call = server.begin(json!({"tool": "exec", "params": {"command": twice}}));
    server.waiting(1);
    drop(call);
    server.waiting(0);
    eventually("it is denied", || server.site.last_call()["decided_by"] == "caller gone");
    assert_eq!(website.connections(), 0);
}

#[test]
fn a_host_is_named_also_if_no_answer_comes_in_time() {
    let (server, _website, twice) = attended();
    std::thread::scope(|scope| {
        let call = scope
            .spawn(|| server.exec(&format!("({twice}) & until test -e stop; do sleep 0.02; done")));
        server.waiting(1);
        server.site.put("stop", "");
        assert_contains!(call.join().unwrap(), "(the operator has been asked)]");
    });
}

#[test]
fn an_answer_ends_with_its_command() {
    let (server, website, twice) = attended();
    server.write("connect.sh", &twice);
    std::thread::scope(|scope| {
        let call = scope.spawn(|| server.exec("echo $TOOLGATE_CALL > id; bash connect.sh"));
        server.answer(&server.waiting(1)[0], json!({"decision": "allow"}));
        call.join().unwrap();
    });
    let later = server.exec("TOOLGATE_CALL=$(cat id) bash connect.sh");
    assert_contains!(later, "the sandbox may not reach it");
    assert_eq!(website.connections(), 2);
}
