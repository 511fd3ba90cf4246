//! Writes requests and reads streamed events for OpenAI's Responses API.
//!
//! Requests set `store: false`, so the provider keeps nothing and each request has the whole transcript.

use serde_json::{Value, json};
use toolgate_gateway::llm::Api;

use super::{Draft, Ending, Turn, items, result, text};
use crate::transcript::{Block, ToolCall};

pub(super) fn body(system: &str, turns: Vec<Turn>, max_tokens: Option<u32>) -> Value {
    let mut input = Vec::new();
    for turn in turns {
        match turn {
            Turn::User(text) => input.push(json!({"role": "user", "content": text})),
            Turn::Model(blocks) => input.extend(blocks.into_iter().filter_map(item)),
            Turn::Results(all) => {
                input.extend(
                    all.into_iter().map(|(id, outcome)| result(Api::OpenaiResponses, &id, outcome)),
                );
            }
        }
    }
    json!({
        "instructions": system, "input": input, "max_output_tokens": max_tokens,
        "store": false, "include": ["reasoning.encrypted_content"],
    })
}

fn item(block: Block) -> Option<Value> {
    Some(match block {
        Block::Text { text, phase } => {
            let content = json!([{"type": "output_text", "text": text}]);
            let mut message = json!({"type": "message", "role": "assistant", "content": content});
            phase.into_iter().for_each(|phase| message["phase"] = phase.into());
            message
        }
        Block::Reasoning { native, .. } => {
            Some(native).filter(|native| native["type"] == "reasoning")?
        }
        Block::Call(ToolCall { id, tool, arguments, .. }) => {
            json!({"type": "function_call", "call_id": id, "name": tool, "arguments": arguments})
        }
    })
}

pub(super) fn read(event: &Value, draft: &mut Draft) {
    let (item, piece) = (&event["item"], text(&event["delta"]));
    match text(&event["type"]).trim_start_matches("response.") {
        "output_text.delta" | "refusal.delta" => *draft.message(&event["item_id"]).0 += piece,
        "output_item.done" if item["type"] == "message" => {
            *draft.message(&item["id"]).1 = item["phase"].as_str().map(Into::into);
        }
        "reasoning_text.delta" | "reasoning_summary_text.delta" => {
            *draft.reasoning(&event["item_id"]).0 += piece
        }
        "reasoning_summary_part.done" => *draft.reasoning(&event["item_id"]).0 += "\n\n",
        // These deltas are only for display: `output_item.done` repeats the whole arguments.
        "function_call_arguments.delta" => {
            draft.last_call().into_iter().for_each(|call| call.arguments += piece)
        }
        "output_item.added" | "output_item.done" if item["type"] == "function_call" => {
            let call = draft.call(&item["call_id"]);
            (call.id, call.tool) = (text(&item["call_id"]).into(), text(&item["name"]).into());
            call.arguments = text(&item["arguments"]).into();
        }
        "output_item.done" if item["type"] == "reasoning" => {
            // An item with no content of either kind cannot be sent back: the server would look it up
            // by its id, and `store: false` means that the server has not kept it.
            let stands_alone =
                item["encrypted_content"].is_string() || items(&item["content"]).next().is_some();
            if stands_alone {
                let mut native = item.clone();
                native.as_object_mut().map(|fields| fields.shift_remove("status"));
                *draft.reasoning(&item["id"]).1 = native;
            }
        }
        "completed" => draft.ending = Some(Ending::Complete),
        "incomplete" => {
            let is_refused = event["response"]["incomplete_details"]["reason"] == "content_filter";
            draft.ending = Some(if is_refused { Ending::Abnormal } else { Ending::Truncated });
        }
        _ => {}
    }
}
