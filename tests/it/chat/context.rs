//! Long work: the size of the context, counts of tokens, and summaries.

use serde_json::json;

use super::scripted::Part::{Events, Refuse, Say};
use super::scripted::{Model, exec};
use super::{Conversation, task};
use crate::harness::{Site, eventually, stderr, stdout};

#[test]
fn a_local_servers_real_context_is_found_out() {
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 990, "completion_tokens": 10}});
    for (route, page, flags) in [
        ("/props", json!({"default_generation_settings": {"n_ctx": 4000}}), &[][..]),
        ("/api/ps", json!({"models": [{"model": "m:latest", "context_length": 4000}]}), &[]),
        ("/api/v0/models", json!({"data": [{"id": "m", "loaded_context_length": 4000}]}), &[]),
        ("/v1/models", json!({"data": [{"id": "m", "max_model_len": 4000}]}), &[]),
        ("/props", json!({}), &["--context-tokens=4000"]),
    ] {
        let model = Model::with(vec![vec![Events(vec![usage.clone()]), Say("Hi.")]]);
        model.set_page("/v1/models", json!({"data": [{"id": "m", "context_length": 128_000}]}));
        model.set_page(route, page);
        assert_contains!(
            stderr(&task(&Site::new(), &model, flags)),
            "1000 tokens used · 75% of the context left"
        );
    }
}

#[test]
fn a_summary_comes_before_a_server_could_cut_the_request() {
    let work = vec![exec("seq 1000 1300")];
    let model = Model::with(
        [vec![work; 3], vec![vec![Say("Counted twice.")], vec![Say("Over.")]]].concat(),
    );
    let output = task(&Site::new(), &model, &["--yes", "--tools=exec", "--context-tokens=2400"]);
    assert_eq!(stdout(&output), "Over.\n");
    assert_contains!(stderr(&output), "The earlier turns were summarised");
    assert!((0..5).all(|request| model.sent(request).len() < 3 * 2400));
    assert_contains!(model.sent(4), "Counted twice.");
}

#[test]
fn compact_keeps_the_whole_transcript_and_outlasts_a_restart() {
    let script = vec![
        vec![Say("Pelican.")],
        vec![Refuse("400 No", "no")],
        vec![Say("A bird was named.")],
        vec![Say("Yes.")],
    ];
    let (site, model) = (Site::new(), Model::with(script));
    let server = site.serve(&[&model.flag()]);
    let chat = Conversation::begin(&server, json!({}));
    let compact = || server.operate("POST", &format!("{}/compact", chat.route), json!({}));
    assert_contains!(compact().error(400), "nothing new to summarise");
    chat.send("Name a bird");
    for last in ["answer", "notice"] {
        assert_eq!(chat.entries().last().unwrap()["type"], last);
        assert_eq!(compact().status, 200);
    }
    assert_has!(chat.entries()[3], {"type": "summary", "text": "A bird was named.", "kept_from": 3});
    assert_contains!(compact().error(400), "nothing new to summarise");

    assert_eq!(stdout(&task(&site, &model, &["--resume"])), "Yes.\n");
    assert!(model.sent(3).contains("A bird was named.") && !model.sent(3).contains("Pelican"));
    assert_contains!(chat.get().to_string(), "Pelican");
}

#[test]
fn a_long_wait_can_be_stopped_or_ended_by_choosing_another_model() {
    let busy = vec![Refuse("529 Busy\r\nRetry-After: 600", "overloaded")];
    let model = Model::with(vec![busy.clone(), busy, vec![Say("Hi.")]]);
    let server = Site::new().serve(&[&model.flag()]);
    let chat = Conversation::begin(&server, json!({}));
    chat.send("Hi");
    eventually("it is refused", || model.count() == 1);
    assert_has!(chat.post("/stop", json!({}))["entries"][1], {"text": "Stopped."});
    chat.post("/continue", json!({}));
    eventually("it is refused", || model.count() == 2);
    chat.post("", json!({"model": "second"}));
    assert_has!(chat.entries()[2], {"model": "url/second"});
}

#[test]
fn only_a_tiny_model_gets_examples_and_only_of_its_own_tools() {
    for (parameters, is_tiny) in [(360_000_000u64, true), (8_000_000_000, false)] {
        let model = Model::with(vec![vec![Say("Hi.")]]);
        model.set_page(
            "/v1/models",
            json!({"data": [{"id": "m", "meta": {"n_params": parameters}}]}),
        );
        task(&Site::new(), &model, &["--tools=read_file,patch"]);
        let sent = model.sent(0);
        assert_eq!(
            ["menu.txt", "pets.json", "npm start", "start_line"].map(|it| sent.contains(it)),
            [is_tiny, is_tiny, false, !is_tiny]
        );
    }
}
