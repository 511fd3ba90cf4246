//! Writes requests and reads streamed events for Anthropic's Messages API.

use serde_json::{Value, json};
use toolgate_gateway::llm::Api;

use super::{Draft, Ending, Fault, Turn, items, result, strict_text, text, unknown};
use crate::transcript::{Block, Image};

/// This API requires a limit. This one is for a server that does not say what its model takes.
const DEFAULT_MAX_TOKENS: u32 = 16_384;

pub(super) fn body(system: &str, turns: Vec<Turn>, max_tokens: Option<u32>) -> Value {
    let mut messages: Vec<(&str, Vec<Value>)> = Vec::new();
    for turn in turns {
        let (role, content) = match turn {
            Turn::User(text, images) => {
                let text = (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
                ("user", text.into_iter().chain(images.into_iter().map(image)).collect())
            }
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

fn image(Image { media_type, base64 }: &Image) -> Value {
    json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": base64}})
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

pub(super) fn read(event: &Value, draft: &mut Draft) -> Result<(), Fault> {
    let key = &event["index"];
    let part = event.get("content_block").unwrap_or(&event["delta"]);
    match text(&part["type"]) {
        "text" | "text_delta" => draft.append_text(strict_text(&part["text"])?),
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
            draft.call(key).arguments += strict_text(&part["partial_json"])?
        }
        // The provider runs its own tools, which `extraBody` can ask for, and the answer says what they found.
        "input_json_delta" | "citations_delta" | "server_tool_use" | "mcp_tool_use" => {}
        kind if kind.ends_with("_tool_result")
            || !text(&event["type"]).starts_with("content_block_")
            || part.is_null() => {}
        _ => return Err(unknown(part)),
    }
    let usage = event.get("usage").unwrap_or(&event["message"]["usage"]);
    let inputs = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
    let input = inputs.iter().filter_map(|field| usage[field].as_u64()).reduce(u64::saturating_add);
    draft.count(input, &usage["cache_read_input_tokens"], &usage["output_tokens"]);
    draft.ending = Some(match strict_text(&part["stop_reason"])? {
        "" => return Ok(()),
        "end_turn" | "tool_use" | "stop_sequence" => Ending::Complete,
        "max_tokens" | "pause_turn" => Ending::Truncated,
        "model_context_window_exceeded" => Ending::ContextIsFull,
        reason => Ending::Abnormal(reason.into()),
    });
    Ok(())
}
