//! One suite of the loop's behaviour, run on every API.

use serde_json::json;

use super::scripted::Part::{self, Cut, Fail, HangUp, Refuse, Say, Think};
use super::scripted::{Model, call, exec};
use super::{APIS, PNG, task};
use crate::harness::{Site, stderr, stdout};

macro_rules! on_every_api {
    ($($test:ident),* $(,)?) => {
        on_every_api!(@ [$($test)*] completions 0);
        on_every_api!(@ [$($test)*] responses 1);
        on_every_api!(@ [$($test)*] messages 2);
    };
    (@ [$($test:ident)*] $module:ident $index:literal) => {
        mod $module {
            $(
                #[test]
                fn $test() {
                    super::$test(&super::Trial { site: super::Site::new(), api: super::APIS[$index] });
                }
            )*
        }
    };
}

on_every_api! {
    calls_and_reasoning_go_back_in_the_apis_own_shapes,
    broken_and_cut_calls_are_errors_for_the_model_and_nothing_runs,
    passing_faults_are_retried_and_a_cut_stream_runs_nothing,
    lasting_faults_end_the_run_with_their_cause,
    a_full_context_is_summarised_and_then_shortened,
    images_reach_the_model_from_the_user_and_from_tools,
    the_start_of_a_request_never_changes,
    the_turn_limit_ends_a_run,
}

struct Trial {
    site: Site,
    api: &'static str,
}

impl Trial {
    /// The model, with the answer if there was one, or else the error.
    fn run(&self, script: Vec<Vec<Part>>, flags: &[&str]) -> (Model, Result<String, String>) {
        let model = Model::with(script);
        let output =
            task(&self.site, &model, &[&["--yes", "--model-api", self.api], flags].concat());
        assert!(output.status.success() || stdout(&output).is_empty());
        (model, if output.status.success() { Ok(stdout(&output)) } else { Err(stderr(&output)) })
    }
}

fn calls_and_reasoning_go_back_in_the_apis_own_shapes(trial: &Trial) {
    let (write, read) = (json!({"path": "a", "content": "é1"}), json!({"path": "a"}));
    let first =
        vec![Think("Hm."), Say("On it."), call("write", write.clone()), call("read", read.clone())];
    let (model, answer) =
        trial.run(vec![first, vec![Think("So."), Say("All done.")]], &["--model-key=sesame"]);
    assert_eq!(answer.unwrap(), "All done.\n");

    let (sent, written) =
        (model.request(1), r#"{"result":"file written successfully","path":"a","bytes":3}"#);
    assert_has!(sent, {"model": "m", "stream": true});
    assert_eq!(sent["tools"].as_array().unwrap().len(), 4);
    let (write_text, read_text) = (write.to_string(), read.to_string());
    match trial.api {
        "openai-completions" => assert_eq!(
            json!(sent["messages"].as_array().unwrap()[1..]),
            json!([
                {"role": "user", "content": "go"},
                {"role": "assistant", "content": "On it.", "reasoning_content": "Hm.", "tool_calls": [
                    {"id": "id_1_2", "type": "function", "function": {"name": "write", "arguments": write_text}},
                    {"id": "id_1_3", "type": "function", "function": {"name": "read", "arguments": read_text}},
                ]},
                {"role": "tool", "tool_call_id": "id_1_2", "content": written},
                {"role": "tool", "tool_call_id": "id_1_3", "content": "é1\n"},
            ])
        ),
        "openai-responses" => assert_has!(sent, {"store": false, "input": [
            {"role": "user", "content": "go"},
            {"type": "reasoning", "id": "id_1_0", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "SEALED"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "On it."}]},
            {"type": "function_call", "call_id": "id_1_2", "name": "write", "arguments": write_text},
            {"type": "function_call", "call_id": "id_1_3", "name": "read", "arguments": read_text},
            {"type": "function_call_output", "call_id": "id_1_2", "output": written},
            {"type": "function_call_output", "call_id": "id_1_3", "output": "é1\n"},
        ]}),
        _ => assert_has!(sent, {"max_tokens": 16384, "messages": [
            {"role": "user", "content": [{"type": "text", "text": "go"}]},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "Hm.", "signature": "SEALED"},
                {"type": "text", "text": "On it."},
                {"type": "tool_use", "id": "id_1_2", "name": "write", "input": write},
                {"type": "tool_use", "id": "id_1_3", "name": "read", "input": read},
            ]},
            {"role": "user", "content": [
                {"type": "tool_result", "tool_use_id": "id_1_2", "content": written, "is_error": false},
                {"type": "tool_result", "tool_use_id": "id_1_3", "content": "é1\n", "is_error": false, "cache_control": {"type": "ephemeral"}},
            ]},
        ]}),
    }
    let key =
        if trial.api == APIS[2] { "x-api-key: sesame" } else { "authorization: bearer sesame" };
    assert_contains!(model.head(0), key);
    assert_has!(trial.site.last_call(), {"caller": "chat", "decided_by": "operator (all inside)"});
}

fn broken_and_cut_calls_are_errors_for_the_model_and_nothing_runs(trial: &Trial) {
    let script = vec![
        vec![
            Part::Call("exec", "{command: touch ran}".into()),
            call("nowhere", json!({})),
            call("read", json!({})),
        ],
        vec![Part::Call("exec", r#"{"command": "touch ran"#.into()), Cut],
        vec![Part::Call("get_info", String::new()), Cut],
        vec![Say("Fine.")],
    ];
    let (model, answer) = trial.run(script, &["--tools=read,exec,get_info"]);
    assert_eq!(answer.unwrap(), "Fine.\n");
    for error in ["not valid JSON", "unknown tool", "missing field `path`"] {
        assert_contains!(model.sent(1), error);
    }
    assert_eq!(model.sent(3).matches("the JSON is cut off").count(), 2);
    // A server would refuse its own broken JSON.
    assert_lacks!(model.sent(3), "touch ran");
    assert!(trial.site.log(&[]).iter().all(|call| call["status"] == "refused"));
}

fn passing_faults_are_retried_and_a_cut_stream_runs_nothing(trial: &Trial) {
    let script = vec![
        vec![Say("Lost words"), exec("touch ran"), HangUp],
        vec![Say("More of them"), Fail],
        vec![Refuse("429 Busy\r\nRetry-After: 0", "{}")],
        vec![Refuse("503 Down\r\nRetry-After: Thu, 01 Jan 2026 00:00:00 GMT", "<html>")],
        vec![Say("At last.")],
    ];
    let (model, answer) = trial.run(script, &[]);
    assert_eq!(answer.unwrap(), "At last.\n");
    assert_eq!(model.request(4), model.request(0));
    assert!(!trial.site.path("ran").exists());
}

fn lasting_faults_end_the_run_with_their_cause(trial: &Trial) {
    for (part, attempts, error) in [
        (
            Refuse("401 No", r#"{"error": {"message": "bad key sesame-12345"}}"#),
            1,
            "401: bad key [the key]. Check the key",
        ),
        (
            Refuse("429 No", r#"{"error": {"message": "pay", "code": "insufficient_quota"}}"#),
            1,
            "429: pay",
        ),
        (Refuse("429 No\r\nRetry-After: 3600", "later"), 1, "It asks to wait 3600 s"),
        (Refuse("500 No\r\nRetry-After: 0", "broken"), 16, "500: broken"),
        (Refuse("503 No\r\nX-Should-Retry: false", "final"), 1, "503: final"),
        (Refuse("409 No\r\nX-Should-Retry: true\r\nRetry-After-Ms: 1", "again"), 16, "409: again"),
        (
            Refuse(
                "429 No",
                r#"[{"error": {"message": "quota", "details": [{}, {"retryDelay": "7200s"}]}}]"#,
            ),
            1,
            "It asks to wait 7200 s",
        ),
        (
            Refuse(
                "500 No",
                r#"{"error": {"message": "blocked", "code": "misalignment_policy_violation"}}"#,
            ),
            1,
            "500: blocked",
        ),
        (
            Part::Events(vec![
                json!({"error": {"message": "blocked", "code": "misalignment_policy_violation"}}),
            ]),
            1,
            "failed: blocked",
        ),
        (Refuse("200 OK", "{}"), 1, "and no stream"),
        (Cut, 1, "cut off at the model's limit"),
    ] {
        let (model, answer) = trial.run(vec![vec![part]; 20], &["--model-key=sesame-12345"]);
        assert_contains!(answer.unwrap_err(), error);
        assert_eq!(model.count(), attempts);
    }
}

fn a_full_context_is_summarised_and_then_shortened(trial: &Trial) {
    let full = Refuse(
        "400 Bad",
        match trial.api {
            "openai-completions" => {
                r#"{"error": {"type": "exceed_context_size_error", "message": "too much"}}"#
            }
            "openai-responses" => {
                r#"{"error": {"code": "context_length_exceeded", "message": "too much"}}"#
            }
            _ => {
                r#"{"type": "error", "error": {"message": "prompt is too long: 9 tokens > 8 maximum"}}"#
            }
        },
    );
    let script = vec![
        vec![exec("seq 1000 2000")],
        vec![exec("seq 3000 4000")],
        vec![full.clone()],
        vec![full.clone()],
        vec![Say("It counted once.")],
        vec![full.clone()],
        vec![Say("Fits.")],
    ];
    let (model, answer) = trial.run(script, &[]);
    assert_eq!(answer.unwrap(), "Fits.\n");
    let has = |request: usize| {
        ["n1001", "n1500", "n3001", "n3500", "counted once"]
            .map(|text| model.sent(request).contains(text))
    };
    // The second request for a summary is smaller than the first.
    assert_eq!(
        [has(3), has(4)],
        [[true, true, false, false, false], [true, false, false, false, false]]
    );
    assert!(model.request(4)["tools"].is_null() && model.sent(4).contains("User: go"));
    assert_eq!(
        [has(5), has(6)],
        [[false, false, true, true, true], [false, false, true, false, true]]
    );
    assert_contains!(model.sent(6), r"It counted once.]\n\ngo");

    let (model, answer) = trial.run(vec![vec![full]; 2], &[]);
    assert_contains!(answer.unwrap_err(), "nothing is left to summarise or shorten");
    assert_eq!(model.count(), 1);
}

fn images_reach_the_model_from_the_user_and_from_tools(trial: &Trial) {
    trial.site.sh(&format!("echo {PNG} | base64 -d > dot.png; echo text > fake.png"));
    let look = vec![call("read", json!({"path": "dot.png"}))];
    let (model, answer) = trial.run(vec![look.clone(), vec![Say("Red.")]], &["--image=dot.png"]);
    assert_eq!(answer.unwrap(), "Red.\n");
    let shape = match trial.api {
        "openai-completions" => {
            format!(r#"{{"type":"image_url","image_url":{{"url":"data:image/png;base64,{PNG}"}}"#)
        }
        "openai-responses" => {
            format!(r#"{{"type":"input_image","image_url":"data:image/png;base64,{PNG}""#)
        }
        _ => format!(
            r#"{{"type":"image","source":{{"type":"base64","media_type":"image/png","data":"{PNG}"}}"#
        ),
    };
    assert_eq!([0, 1].map(|request| model.sent(request).matches(&shape).count()), [1, 2]);

    let blind = Refuse("500 No", r#"{"error": {"message": "image input is not supported"}}"#);
    let (model, answer) = trial.run(vec![look, vec![blind], vec![Say("Blind.")]], &[]);
    assert_eq!(answer.unwrap(), "Blind.\n");
    assert!(!model.sent(2).contains(PNG) && model.sent(2).contains("You cannot see it"));
    assert_contains!(
        trial.run(Vec::new(), &["--image=fake.png"]).1.unwrap_err(),
        "fake.png: an image must be a PNG"
    );
}

fn the_start_of_a_request_never_changes(trial: &Trial) {
    trial.site.put("AGENTS.md", "Use tabs.");
    let (first, _) = trial.run(
        vec![
            vec![Think("Hm."), exec("echo Use spaces. > AGENTS.md")],
            vec![Think("So."), Say("Done.")],
        ],
        &[],
    );
    let (second, _) = trial.run(vec![vec![Say("Yes.")]], &["--resume", "--allow-net=example.com"]);
    let turns = |request: serde_json::Value| {
        let text = json!([
            request["system"],
            request["instructions"],
            request["tools"],
            request.get("messages").or(request.get("input"))
        ]);
        text.to_string()
            .replace(r#","cache_control":{"type":"ephemeral"}"#, "")
            .trim_end_matches(']')
            .to_owned()
    };
    let (before, after) = (turns(first.request(1)), turns(second.request(0)));
    let added = after.strip_prefix(&before).unwrap_or_else(|| panic!("{before}\n{after}"));
    assert!(
        before.contains("Use tabs.")
            && added.contains("AGENTS.md:\\nUse spaces.")
            && added.contains("example.com"),
        "{added}"
    );
    assert_contains!(added, "So.");

    // Other tools are another start, after which Anthropic takes no earlier reasoning.
    let (third, _) = trial.run(vec![vec![Say("Yes.")]], &["--resume", "--tools=read"]);
    assert_eq!(third.sent(0).contains("Hm."), trial.api != "anthropic-messages");
}

fn the_turn_limit_ends_a_run(trial: &Trial) {
    let (model, answer) = trial.run(vec![vec![exec("echo >> count")]; 9], &["--max-turns=3"]);
    assert_contains!(answer.unwrap_err(), "Paused after 3 turns");
    assert_eq!((model.count(), trial.site.get("count").len()), (3, 3));
}

#[test]
fn the_system_prompt_has_the_reach_the_plugins_and_the_guide() {
    let (site, model) = (Site::new(), Model::with(vec![vec![Say("Hi.")]; 3]));
    let utf16 = "\u{feff}Use tabs.\r\n".encode_utf16().flat_map(u16::to_le_bytes);
    site.put("AGENTS.md", utf16.collect::<Vec<_>>());
    let system = |flags: &[&str]| {
        assert!(task(&site, &model, flags).status.success());
        model.request(model.count() - 1)["messages"][0]["content"].as_str().unwrap().to_owned()
    };
    let prompt = system(&["--tools=all,git", "--allow-net=example.com"]);
    for part in ["Network: example.com", "PATH: git", "Use tabs."] {
        assert_contains!(prompt, part);
    }
    assert!(prompt.len() < 700 && !prompt.contains(site.workspace.to_str().unwrap()), "{prompt}");
    assert_lacks!(system(&["--tools=get_datetime"]), "Use tabs");

    site.put("~/private", "Not for the model");
    site.sh("ln -sf ~/private AGENTS.md");
    assert_lacks!(system(&[]), "Not for the model");
}
