//! Writes requests and reads streamed events for OpenAI's Chat Completions API.

use serde_json::{Value, json};
use toolgate_gateway::llm::Api;

use super::{Draft, Ending, Turn, items, result, text};
use crate::transcript::{Answer, Block, ToolCall};

/// OpenAI sends no reasoning in this API. Other servers send it in one of these fields, and expect it
/// back in the same field.
const REASONING: [&str; 2] = ["reasoning_content", "reasoning"];

pub(super) fn body(system: &str, turns: Vec<Turn>, max_tokens: Option<u32>) -> Value {
    let mut messages = vec![json!({"role": "system", "content": system})];
    for turn in turns {
        match turn {
            Turn::User(text) => messages.push(json!({"role": "user", "content": text})),
            Turn::Model(blocks) => messages.push(message(&Answer { blocks, ..Answer::default() })),
            Turn::Results(all) => {
                messages.extend(
                    all.into_iter()
                        .map(|(id, outcome)| result(Api::OpenaiCompletions, &id, outcome)),
                );
            }
        }
    }
    json!({"messages": messages, "max_completion_tokens": max_tokens})
}

fn message(answer: &Answer) -> Value {
    let call = |ToolCall { id, tool, arguments, native, .. }: &ToolCall| {
        let mut call = json!({"id": id, "type": "function", "function": {"name": tool, "arguments": arguments}});
        if !native.is_null() {
            call["extra_content"] = native.clone();
        }
        call
    };
    let mut message = json!({"role": "assistant", "content": answer.text()});
    if answer.calls().next().is_some() {
        message["tool_calls"] = answer.calls().map(call).collect();
    }
    for block in &answer.blocks {
        if let Block::Reasoning { text, native: Value::String(field) } = block {
            message[field] = text.as_str().into();
        }
    }
    message
}

pub(super) fn read(event: &Value, draft: &mut Draft) {
    let (choice, delta) = (&event["choices"][0], &event["choices"][0]["delta"]);
    if let Some(field) = REASONING.into_iter().find(|field| !text(&delta[field]).is_empty()) {
        let (thought, native) = draft.reasoning(&Value::Null);
        *thought += text(&delta[field]);
        *native = field.into();
    }
    draft.append_text(text(&delta["content"]));
    draft.append_text(text(&delta["refusal"]));
    for piece in items(&delta["tool_calls"]) {
        let (key, id, function) = (&piece["index"], text(&piece["id"]), &piece["function"]);
        // Some servers give every call the same index, or none.
        let is_another = !id.is_empty() && ![id, ""].contains(&&*draft.call(key).id);
        let call = if is_another { draft.new_call(key) } else { draft.call(key) };
        for (field, value) in [(&mut call.id, id), (&mut call.tool, text(&function["name"]))] {
            if field.is_empty() {
                *field = value.into();
            }
        }
        match &function["arguments"] {
            whole @ Value::Object(_) => call.arguments = whole.to_string(),
            piece => call.arguments += text(piece),
        }
        if let Some(signature) = piece.get("extra_content") {
            call.native = signature.clone();
        }
    }
    draft.ending = match text(&choice["finish_reason"]) {
        "" => draft.ending,
        "length" => Some(Ending::Truncated),
        "content_filter" | "error" | "abort" => Some(Ending::Abnormal),
        _ => Some(Ending::Complete),
    };
}
