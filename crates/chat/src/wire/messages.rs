//! Writes requests and reads streamed events for Anthropic's Messages API.

use serde_json::{Value, json};
use toolgate_gateway::llm::Api;

use super::{Draft, Ending, Turn, items, result, text};
use crate::transcript::Block;

/// This API requires a limit, and every current model accepts this value.
const DEFAULT_MAX_TOKENS: u32 = 16_384;

pub(super) fn body(system: &str, turns: Vec<Turn>, max_tokens: Option<u32>) -> Value {
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for turn in turns {
        let (role, content) = match turn {
            Turn::User(text) => ("user", vec![json!({"type": "text", "text": text})]),
            Turn::Model(blocks) => ("assistant", blocks.into_iter().filter_map(content).collect()),
            Turn::Results(all) => {
                let messages: Vec<_> = all
                    .into_iter()
                    .map(|(id, outcome)| result(Api::AnthropicMessages, &id, outcome))
                    .collect();
                (
                    "user",
                    messages
                        .iter()
                        .flat_map(|message| items(&message["content"]))
                        .cloned()
                        .collect(),
                )
            }
        };
        match messages.last_mut() {
            Some((last, earlier)) if *last == role => earlier.extend(content),
            _ => messages.push((role, content)),
        }
    }
    // Each request repeats all earlier turns, which are billed in full unless marked for caching.
    if let Some(last) = messages.last_mut().and_then(|(_, content)| content.last_mut()) {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
    let messages: Vec<_> = messages
        .into_iter()
        .map(|(role, content)| json!({"role": role, "content": content}))
        .collect();
    json!({"system": system, "messages": messages, "max_tokens": max_tokens.unwrap_or(DEFAULT_MAX_TOKENS)})
}

fn content(block: Block) -> Option<Value> {
    Some(match block {
        Block::Text { text, .. } => json!({"type": "text", "text": text}),
        Block::Reasoning { native, .. } if native["type"] == "redacted_thinking" => native,
        Block::Reasoning { text, native } => {
            json!({"type": "thinking", "thinking": text, "signature": native["signature"].as_str()?})
        }
        Block::Call(call) => {
            json!({"type": "tool_use", "id": call.id, "name": call.tool, "input": call.params()})
        }
    })
}

pub(super) fn read(event: &Value, draft: &mut Draft) {
    let key = &event["index"];
    let part = event.get("content_block").unwrap_or(&event["delta"]);
    match text(&part["type"]) {
        "text" | "text_delta" => draft.append_text(text(&part["text"])),
        "thinking" | "thinking_delta" => *draft.reasoning(key).0 += text(&part["thinking"]),
        "signature_delta" => *draft.reasoning(key).1 = json!({"signature": part["signature"]}),
        "redacted_thinking" => *draft.reasoning(key).1 = part.clone(),
        "tool_use" => {
            let call = draft.new_call(key);
            (call.id, call.tool) = (text(&part["id"]).into(), text(&part["name"]).into());
            if part["input"].as_object().is_some_and(|input| !input.is_empty()) {
                call.arguments = part["input"].to_string();
            }
        }
        // Server-side tools send these deltas too, but have no call in the draft.
        "input_json_delta" if draft.has_call(key) => {
            draft.call(key).arguments += text(&part["partial_json"])
        }
        _ => {}
    }
    draft.ending = match text(&part["stop_reason"]) {
        "" => draft.ending,
        "max_tokens" | "model_context_window_exceeded" | "pause_turn" => Some(Ending::Truncated),
        "end_turn" | "tool_use" | "stop_sequence" => Some(Ending::Complete),
        _ => Some(Ending::Abnormal),
    };
}
