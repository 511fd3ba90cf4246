//! Chat asks about what no rule speaks of.

use serde_json::json;

use super::scripted::Part::Say;
use super::scripted::{Model, call, exec};
use super::{Conversation, task};
use crate::harness::{Site, eventually, stdout};
use crate::plugins::with_probe;

#[test]
fn with_no_terminal_a_question_is_a_denial_unless_yes_or_a_rule_allows() {
    let site = Site::new();
    let run = |name: &str, flags: &[&str]| {
        let model = Model::with(vec![vec![exec(&format!("touch {name}"))], vec![Say("Over.")]]);
        assert_eq!(stdout(&task(&site, &model, flags)), "Over.\n");
        (site.path(name).exists(), model.sent(1))
    };
    assert!(run("by-flag", &["--yes"]).0);
    let (exists, told) = run("unasked", &[]);
    assert!(!exists);
    assert_contains!(told, "no terminal to ask on; the user can pass --yes");
    assert_has!(site.last_call(), {"status": "denied", "decided_by": "operator (no terminal)"});

    site.configure(r#"{permissions: [{tool: "exec", action: "allow"}]}"#);
    assert!(run("by-rule", &[]).0);
    site.configure(r#"{permissions: [{tool: "exec", action: "deny"}]}"#);
    assert_contains!(run("against-rule", &["--yes"]).1, "says deny");
}

#[test]
fn yes_does_not_cover_what_leaves_the_runtime() {
    let site = Site::with_repository();
    site.sh("git init -q --bare ~/remote.git && git remote add origin ~/remote.git");
    let run = |command: &str| {
        let model = Model::with(vec![vec![exec(command)], vec![Say("Over.")]]);
        task(&site, &model, &["--yes", "--tools=exec,git"]);
        model.sent(1)
    };
    assert_contains!(run("git log --oneline"), "first");
    for command in [
        "git push origin main",
        "git -c alias.p=push p origin main",
        "env -u TOOLGATE_CALL git push origin main",
    ] {
        assert_contains!(run(command), "no terminal to ask on; the user can add a rule");
    }
    assert_eq!(site.sh("git -C ~/remote.git branch"), "");

    site.configure(r#"{permissions: [{tool: "git", args: ["push"], action: "allow"}]}"#);
    run("git push origin main");
    assert_contains!(site.sh("git -C ~/remote.git branch"), "main");
}

#[test]
fn each_answer_covers_what_it_says_and_no_more() {
    let read = || call("read", json!({"path": "a"}));
    let script = vec![
        vec![exec("echo 1 > a")],
        vec![exec("rm a")],
        vec![read(), read()],
        vec![exec("true")],
        vec![Say("Over.")],
        vec![read()],
    ];
    let model = Model::with(script);
    let server = Site::new().serve(&[&model.flag()]);
    let conversation = Conversation::begin(&server, json!({}));
    conversation.send("go");

    let first = &server.waiting(1)[0];
    assert_has!(first, {"caller": "chat", "stays_inside": true, "reason": "chat asks unless a rule allows"});
    // A program's calls are not held up.
    server.write("other", "");
    server.answer(first, json!({"decision": "allow"}));
    server.answer(&server.waiting(1)[0], json!({"decision": "deny", "note": "keep it"}));
    server.waiting(2);
    assert_contains!(model.sent(2), "the operator said no: keep it");
    conversation.post("", json!({"allow_inside": true}));
    assert_eq!(conversation.entries().last().unwrap()["blocks"][0]["text"], "Over.");
    assert_eq!(server.site.get("a"), "1\n");

    Conversation::begin(&server, json!({})).send("another conversation");
    assert_has!(server.waiting(1)[0], {"tool": "read"});
}

#[test]
fn always_on_a_question_of_chats_own_lifts_no_rule() {
    let (site, model) = (
        with_probe(Site::new(), ""),
        Model::with(vec![vec![exec("probe true; probe :; probe false")]]),
    );
    site.configure(r#"{permissions: [{tool: "probe", args: ["false"], action: "ask"}]}"#);
    let server = site.serve(&[&model.flag(), "--tools=probe"]);
    Conversation::begin(&server, json!({"allow_inside": true})).send("go");
    server.answer(&server.waiting(1)[0], json!({"decision": "allow", "always": true}));
    assert_has!(server.waiting(1)[0], {"params": {"args": ["false"]}, "stays_inside": false});
}

#[test]
fn a_command_cannot_pass_its_plugin_call_off_as_a_programs() {
    let command =
        "touch begun; until [ -s id ]; do sleep 0.05; done; TOOLGATE_CALL=$(cat id) probe true";
    let (site, model) = (with_probe(Site::new(), ""), Model::with(vec![vec![exec(command)]]));
    let server = site.serve(&[&model.flag(), "--tools=probe"]);
    server.sh("probe true");
    Conversation::begin(&server, json!({"allow_inside": true})).send("go");
    eventually("it has begun", || site.path("begun").exists());
    let _running = server.begin(
        json!({"tool": "exec", "params": {"command": "echo $TOOLGATE_CALL > id; sleep 600"}}),
    );
    assert_has!(server.waiting(1)[0], {"tool": "probe"});
}

#[test]
#[ignore = "needs .ci/backends"]
fn git_beside_an_image_cannot_pass_a_push_off_as_a_programs() {
    let site = Site::with_backends();
    site.sh("git init -q; git commit -q --allow-empty -m first
        git init -q --bare ~/remote.git; git remote add origin ~/remote.git");
    let model = Model::with(vec![vec![exec("TOOLGATE_CALL=$(cat id) git push origin HEAD:b")]]);
    let server = site.serve_on("docker:localhost/busybox:1", &[&model.flag(), "--tools=git"]);
    server.sh("git push -q origin HEAD:refs/heads/a; echo $TOOLGATE_CALL > id");
    Conversation::begin(&server, json!({"allow_inside": true})).send("go");
    assert_has!(server.waiting(1)[0], {"tool": "git"});
}

#[test]
fn a_tool_that_is_switched_off_is_neither_offered_nor_run() {
    let model = Model::with(vec![
        vec![exec("touch a")],
        vec![Say("Over.")],
        vec![exec("touch b")],
        vec![Say("Over.")],
    ]);
    let server = Site::new().serve(&[&model.flag()]);
    let conversation = Conversation::begin(&server, json!({"allow_inside": true}));
    conversation.send("go");
    conversation.entries();
    conversation.post("", json!({"tools_off": ["exec"]}));
    conversation.send("again");
    conversation.entries();

    let is_offered = |index| model.request(index)["tools"].to_string().contains(r#""name":"exec""#);
    assert_eq!((is_offered(0), is_offered(2)), (true, false));
    assert_eq!((server.site.path("a").exists(), server.site.path("b").exists()), (true, false));
    assert_contains!(model.sent(3), "the user has switched exec off");
}

#[test]
fn the_cookie_is_no_token_and_holds_only_for_our_own_pages() {
    let server = Site::new().serve(&["--api-key=key", "--api-prefix=/under"]);
    let link = server.banner.lines().find_map(|line| line.strip_prefix("web UI: ")).unwrap();
    let client: ureq::Agent =
        ureq::Agent::config_builder().proxy(None).max_redirects(0).build().into();
    let cookie_of =
        |link: &str| client.get(link).call().unwrap().headers().get("set-cookie").cloned();
    assert_eq!(cookie_of(&format!("{link}0")), None);
    let set = cookie_of(link).unwrap();
    let (cookie, attributes) = set.to_str().unwrap().split_once("; ").unwrap();
    assert_eq!(attributes, "Path=/under/api; HttpOnly; SameSite=Strict");

    let status = |headers: &[(&str, &str)]| server.get("/api/conversations", headers).status;
    assert_eq!(
        status(&[("cookie", &format!("other=1; {cookie}")), ("sec-fetch-site", "same-origin")]),
        200
    );
    assert_eq!(status(&[("cookie", cookie), ("sec-fetch-site", "same-site")]), 401);
    assert_eq!(status(&[("cookie", cookie), ("origin", "http://127.0.0.1:1")]), 403);
    assert_eq!(status(&[("authorization", cookie.split('=').nth(1).unwrap())]), 401);
    assert_eq!(status(&[("authorization", "key")]), 401);
    for route in ["", "/", "/ui/main.js"] {
        assert_eq!(server.get(route, &[]).status, 200);
    }
}
