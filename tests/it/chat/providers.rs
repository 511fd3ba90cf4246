//! The ways in which providers differ from the API that they speak. Each event has the shape of that provider's SDK or docs.

use serde_json::{Value, json};

use super::scripted::Part::{self, Events, Refuse, Say, Think};
use super::scripted::{Model, call, exec};
use super::{APIS, task};
use crate::harness::{Site, stderr, stdout};

fn deltas(deltas: Value, reason: &str) -> Part {
    let events =
        deltas.as_array().unwrap().iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    Events(events.chain([json!({"choices": [{"delta": {}, "finish_reason": reason}]})]).collect())
}

fn a_call() -> Value {
    json!({"tool_calls": [{"index": 0, "id": "c", "function": {"name": "exec", "arguments": r#"{"command": "touch ran"}"#}}]})
}

/// Runs with a provider of this name that has these settings.
fn run_with(site: &Site, model: &Model, name: &str, mut provider: Value) -> String {
    provider["baseUrl"] = json!(model.url);
    site.configure(json!({"llm": {"providers": {name: provider}}}).to_string());
    site.says(&["chat", "--yes", "--tools=exec", "-p", "go", &format!("--model={name}/m")])
}

#[test]
fn mistrals_chunks_are_read_and_what_it_refuses_is_left_out() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]});
    let model = Model::with(vec![
        vec![Refuse(
            "422 No",
            r#"{"detail": [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]}"#,
        )],
        vec![deltas(json!([{"content": [thinking]}, a_call()]), "tool_calls")],
        vec![deltas(
            json!([{"content": [{"type": "text", "text": "Do NOT "}]}, {"content": "delete it."}]),
            "stop",
        )],
    ]);
    assert_eq!(
        run_with(&Site::new(), &model, "mistral", json!({"maxTokens": 9})),
        "Do NOT delete it.\n"
    );
    assert_has!(model.request(0), {"stream_options": {"include_usage": true}, "max_tokens": 9});
    assert!(
        model.request(2)["stream_options"].is_null() && model.request(2)["cache_control"].is_null()
    );
    assert_eq!(model.request(2)["messages"][2]["content"], json!([thinking]));
}

#[test]
fn openais_reasoning_models_get_the_limit_by_its_other_name() {
    let refusal = r#"{"error": {"message": "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."}}"#;
    let model = Model::with(vec![vec![Refuse("400 No", refusal)], vec![Say("Hi.")]]);
    assert_eq!(run_with(&Site::new(), &model, "azure", json!({"maxTokens": 9})), "Hi.\n");
    assert!(
        model.request(1)["max_completion_tokens"] == 9 && model.request(1)["max_tokens"].is_null()
    );
    let url = "--model-url=https://a.openai.azure.com/openai/deployments/m?api-version=2024-10-21";
    assert_contains!(Site::new().complains(&["chat", "-p", "go", url]), "/openai/v1");
}

#[test]
fn openrouter_gets_its_details_back_and_headers_stay_secret() {
    let text = |text: &str, signature: Value| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
    let sealed = json!({"type": "reasoning.encrypted", "index": 1, "id": "c", "data": "SEALED"});
    let pieces = [text("H", Value::Null), text("m.", json!("SIGNED")), sealed.clone()]
        .map(|it| json!({"reasoning_details": [it]}));
    let model = Model::with(vec![
        vec![deltas(json!([pieces[0], pieces[1], pieces[2], a_call()]), "tool_calls")],
        vec![Say("It was gateway-key-12345.")],
    ]);
    let site = Site::new();
    run_with(
        &site,
        &model,
        "openrouter",
        json!({"headers": {"X-Title": "Mine", "X-Gateway-Key": "gateway-key-12345"}}),
    );
    assert_eq!(
        model.request(1)["messages"][2]["reasoning_details"],
        json!([text("Hm.", json!("SIGNED")), sealed])
    );
    assert_has!(model.request(0), {"cache_control": {"type": "ephemeral"}});
    assert!(
        model.head(0).contains("x-title: mine")
            && model.head(0).contains("x-gateway-key: gateway-key-12345")
    );
    assert_eq!(site.sh("grep -rl gateway-key ~/.local/state || true"), "");

    site.configure("{llm: {providers: {a: {baseUrl: 'http://a.test', headers: {'no name': ''}}}}}");
    assert_contains!(site.complains(&["explain"]), "HTTP allows no such header");
}

#[test]
fn an_unknown_ending_or_content_is_never_a_whole_answer() {
    let item = |item: Value| json!({"type": "response.output_item.done", "item": item});
    let incomplete = json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "novel"}}});
    for (api, last, error) in [
        (0, deltas(json!([]), "novel"), "the reason novel"),
        (0, deltas(json!([{"content": [{"type": "novel"}]}]), "stop"), "cannot read"),
        (0, deltas(json!([{"content": {"text": "novel"}}]), "stop"), "cannot read"),
        (1, Events(vec![incomplete]), "the reason novel"),
        (1, Events(vec![item(json!({"type": "novel"}))]), "cannot read"),
        (
            1,
            Events(vec![item(json!({"type": "message", "content": [{"type": "novel"}]}))]),
            "cannot read",
        ),
        (
            2,
            Events(vec![json!({"type": "message_delta", "delta": {"stop_reason": "novel"}})]),
            "the reason novel",
        ),
        (
            2,
            Events(vec![
                json!({"type": "content_block_start", "content_block": {"type": "novel"}}),
            ]),
            "cannot read",
        ),
    ] {
        let (site, model) =
            (Site::new(), Model::with(vec![vec![Say("Half"), exec("touch ran"), last]]));
        let output = task(&site, &model, &["--yes", "--model-api", APIS[api]]);
        assert_contains!(stderr(&output), error);
        assert_eq!((output.status.code(), &*stdout(&output), model.count()), (Some(1), "", 1));
        assert!(!site.path("ran").exists());
    }
}

#[test]
fn deepseeks_broken_answer_is_asked_for_again() {
    let model = Model::with(vec![
        vec![Say("Half"), deltas(json!([]), "insufficient_system_resource")],
        vec![Say("Whole.")],
    ]);
    assert_eq!(stdout(&task(&Site::new(), &model, &[])), "Whole.\n");
}

#[test]
fn anthropics_token_paged_list_and_limits_are_used() {
    let stale = r#"{"error": {"message": "messages.1.content.0: The block is bound to a different conversation."}}"#;
    let exceeded =
        json!({"type": "message_delta", "delta": {"stop_reason": "model_context_window_exceeded"}});
    let model = Model::with(vec![
        vec![Think("Hm."), exec("seq 1000 2000")],
        vec![Refuse("400 No", stale)],
        vec![Say("Half"), Events(vec![exceeded])],
        vec![Say("Whole.")],
    ]);
    model.set_page("/v1/models", json!({"data": [{"id": "a"}], "has_more": true, "last_id": "a"}));
    model.set_page(
        "/v1/models?limit=1000&after_id=a",
        json!({"data": [{"id": "claude-b", "max_tokens": 64000, "max_input_tokens": 200000}]}),
    );
    let site = Site::new();
    let mut command =
        site.toolgate(&["chat", "--yes", "--tools=exec", "-p", "go", "--model=claude-b"]);
    let output = command
        .env("ANTHROPIC_AUTH_TOKEN", "token")
        .env("ANTHROPIC_BASE_URL", &model.url)
        .output()
        .unwrap();
    assert_eq!(stdout(&output), "Whole.\n");
    assert_contains!(stderr(&output), "99% of the context left");
    assert!(
        model.head(0).contains("authorization: bearer token")
            && !model.head(0).contains("x-api-key")
    );
    assert_has!(model.request(0), {"max_tokens": 64000});
    assert_eq!([1, 2].map(|request| model.sent(request).contains("SEALED")), [true, false]);
    assert_eq!([2, 3].map(|request| model.sent(request).contains("n1500")), [true, false]);
}

#[test]
fn an_mcp_tools_long_name_and_alternatives_fit_and_its_image_is_seen() {
    let site = Site::new();
    let name = "a_very_long_name".repeat(4);
    let choice =
        |field: &str| json!({"properties": {field: {"type": "string"}}, "required": [field]});
    let tool = json!({"name": name, "inputSchema": {"type": "object", "oneOf": [choice("id"), choice("title")]}});
    let image = json!({"type": "image", "mimeType": "image/png", "data": super::PNG});
    let results = json!({
        "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}},
        "tools/list": {"tools": [tool]}, "tools/call": {"content": [image]},
    });
    let script = "import json, sys
for call in map(json.loads, sys.stdin):
    result = json.loads(sys.argv[1]).get(call['method'])
    reply = {'result': result} if result else {'error': {'code': -32601, 'message': 'no'}}
    'id' in call and print(json.dumps({'jsonrpc': '2.0', 'id': call['id'], **reply}), flush=True)";
    let server = json!({"command": "/usr/bin/python3", "args": [site.put("~/server.py", script), results.to_string()]});
    site.configure(
        json!({"mcpServers": {"s": server}, "permissions": [{"tool": "s", "action": "allow"}]})
            .to_string(),
    );

    let asking = Model::with(vec![vec![Say("Hi.")]]);
    task(&site, &asking, &["--tools=s"]);
    let offered = asking.request(0)["tools"][0]["function"].clone();
    assert_eq!(
        offered["parameters"],
        json!({"type": "object", "properties": {"id": {"type": "string"}, "title": {"type": "string"}}})
    );
    let short = offered["name"].as_str().unwrap().to_owned().leak();
    assert_eq!(short.len(), 64);

    let model = Model::with(vec![vec![call(short, json!({"id": "1"}))], vec![Say("Red.")]]);
    assert_eq!(stdout(&task(&site, &model, &["--tools=s"])), "Red.\n");
    assert_has!(site.last_call(), {"status": "done"});
    assert!(
        !model.sent(1).contains(&name) && model.sent(1).contains(&format!("base64,{}", super::PNG))
    );
}
