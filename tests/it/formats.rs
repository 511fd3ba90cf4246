//! `?format=`: a model's call goes in as it came, and the message to append comes out.

use serde_json::{Value, json};

use crate::harness::{Server, Site};

fn exchange(server: &Server, format: &str, call: Value) -> Value {
    let answer = server.send("POST", &format!("/tools?format={format}"), &[], call.to_string());
    assert_eq!(answer.status, 200, "{}", answer.body);
    answer.json()
}

fn server_with_notes() -> Server {
    let site = Site::new();
    site.put("notes.txt", "PELICAN\n");
    site.serve(&[])
}

fn first_tool(server: &Server, format: &str) -> Value {
    server.get(&format!("/tools?format={format}"), &[]).json()[0].clone()
}

#[test]
fn chat_completions() {
    let server = server_with_notes();
    assert_eq!(first_tool(&server, "openai"), server.get("/tools", &[]).json()[0]["definition"]);
    let call = |name, arguments| {
        let function = json!({"name": name, "arguments": arguments});
        exchange(&server, "openai", json!({"id": "c1", "type": "function", "function": function}))
    };
    assert_eq!(
        call("read", r#"{"path": "notes.txt"}"#),
        json!({"role": "tool", "tool_call_id": "c1", "content": "PELICAN\n"})
    );
    let content = |reply: Value| reply["content"].as_str().unwrap().to_owned();
    assert_contains!(content(call("get_info", "")), r#"{"os":"Linux "#);
    assert_contains!(content(call("fly", "{}")), "Error: unknown tool \"fly\"");
    assert_contains!(content(call("read", "{}")), "Error: invalid arguments for read");
}

#[test]
fn responses() {
    let server = server_with_notes();
    let tool = first_tool(&server, "responses");
    assert_eq!([&tool["type"], &tool["name"]], ["function", "read_file"]);
    assert_eq!(
        (&tool["strict"], &tool["parameters"]["required"]),
        (&json!(false), &json!(["path"]))
    );
    let call = json!({
        "type": "function_call", "id": "item", "call_id": "c2", "status": "completed",
        "name": "read", "arguments": r#"{"path": "notes.txt"}"#,
    });
    assert_eq!(
        exchange(&server, "responses", call),
        json!({"type": "function_call_output", "call_id": "c2", "output": "PELICAN\n"})
    );
}

#[test]
fn anthropic_messages() {
    let server = server_with_notes();
    let tool = first_tool(&server, "anthropic");
    assert_eq!(
        (&tool["name"], &tool["input_schema"]["required"]),
        (&json!("read_file"), &json!(["path"]))
    );
    let read = |path| {
        let call = json!({"type": "tool_use", "id": "c3", "name": "read", "input": {"path": path}});
        exchange(&server, "anthropic", call)
    };
    let result = json!({"type": "tool_result", "tool_use_id": "c3", "content": "PELICAN\n", "is_error": false});
    assert_eq!(read("notes.txt"), json!({"role": "user", "content": [result]}));
    assert_eq!(read("gone")["content"][0]["is_error"], true);
}

#[test]
fn a_call_in_another_shape_is_the_programs_mistake() {
    let body = json!({"tool": "get_info"}).to_string();
    let answer = server_with_notes().send("POST", "/tools?format=responses", &[], body);
    assert_contains!(answer.error(400), "missing field `call_id`");
}
