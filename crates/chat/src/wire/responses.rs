//! Writes requests and reads streamed events for OpenAI's Responses API.
//!
//! Requests set `store: false`, so the provider keeps nothing and each request has the whole transcript.

use serde_json::{Value, json};
use toolgate_gateway::llm::Api;

use super::{Draft, Ending, Fault, Turn, items, result, strict_text, text, unknown};
use crate::transcript::{Block, ToolCall};

/// The items that toolgate reads, and those of the tools that the provider runs itself if `extraBody` asks for them.
const KNOWN_ITEMS: [&str; 8] = [
    "message",
    "reasoning",
    "function_call",
    "web_search_call",
    "file_search_call",
    "code_interpreter_call",
    "mcp_call",
    "mcp_list_tools",
];

pub(super) fn body(system: &str, turns: Vec<Turn>, max_tokens: Option<u32>) -> Value {
    let mut input = Vec::new();
    for turn in turns {
        match turn {
            Turn::User(text, images) if images.is_empty() => {
                input.push(json!({"role": "user", "content": text}))
            }
            Turn::User(text, images) => {
                let images = images.iter().map(
                    |it| json!({"type": "input_image", "image_url": it.url(), "detail": "auto"}),
                );
                let content =
                    [json!({"type": "input_text", "text": text})].into_iter().chain(images);
                input.push(json!({"role": "user", "content": Value::from_iter(content)}));
            }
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

pub(super) fn read(event: &Value, draft: &mut Draft) -> Result<(), Fault> {
    let (item, piece, usage) = (&event["item"], text(&event["delta"]), &event["response"]["usage"]);
    draft.count(
        usage["input_tokens"].as_u64(),
        &usage["input_tokens_details"]["cached_tokens"],
        &usage["output_tokens"],
    );
    match text(&event["type"]).trim_start_matches("response.") {
        "output_item.added" | "output_item.done" if !KNOWN_ITEMS.contains(&text(&item["type"])) => {
            return Err(unknown(item));
        }
        "output_text.delta" | "refusal.delta" => {
            *draft.message(&event["item_id"]).0 += strict_text(&event["delta"])?
        }
        "output_item.done" if item["type"] == "message" => {
            let whole = items(&item["content"]).map(part_text).collect::<Result<String, _>>()?;
            let has_text = !draft.answer.text().is_empty();
            let (said, phase) = draft.message(&item["id"]);
            *phase = item["phase"].as_str().map(Into::into);
            // Some servers send no deltas.
            if !has_text {
                *said = whole;
            }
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
            call.arguments = strict_text(&item["arguments"])?.into();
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
            draft.ending = Some(match text(&event["response"]["incomplete_details"]["reason"]) {
                "max_output_tokens" | "max_tokens" => Ending::Truncated,
                "" => Ending::Abnormal("incomplete".into()),
                reason => Ending::Abnormal(reason.into()),
            });
        }
        _ => {}
    }
    Ok(())
}

fn part_text(part: &Value) -> Result<&str, Fault> {
    match text(&part["type"]) {
        "output_text" => strict_text(&part["text"]),
        "refusal" => strict_text(&part["refusal"]),
        _ => Err(unknown(part)),
    }
}
