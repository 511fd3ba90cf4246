//! Writes requests and reads streamed events for OpenAI's Chat Completions API.

use serde_json::{Value, json};
use toolgate_gateway::llm::Api;

use super::{Draft, Ending, Fault, Recipient, Turn, items, result, strict_text, text, unknown};
use crate::transcript::{Answer, Block, Image, ToolCall};

/// OpenAI sends no reasoning in this API. Other servers send it in one of these fields, and expect it
/// back in the same field.
const REASONING: [&str; 2] = ["reasoning_content", "reasoning"];
/// OpenRouter's signed form of the reasoning.
const DETAILS: &str = "reasoning_details";

pub(super) fn body(system: &str, turns: Vec<Turn>, to: &Recipient) -> Value {
    let mut messages = vec![json!({"role": "system", "content": system})];
    for turn in turns {
        match turn {
            Turn::User(text, images) => {
                if to.dialect.wants_answer_after_results
                    && messages.last().is_some_and(|last| last["role"] == "tool")
                {
                    messages.push(json!({"role": "assistant", "content": "…"}));
                }
                messages.push(json!({"role": "user", "content": user_content(text, &images)}));
            }
            Turn::Model(blocks) => messages.push(message(&Answer { blocks, ..Answer::default() })),
            Turn::Results(all) => {
                messages.extend(
                    all.into_iter()
                        .map(|(id, outcome)| result(Api::OpenaiCompletions, &id, outcome)),
                );
            }
        }
    }
    let limit =
        if to.dialect.wants_max_completion_tokens { "max_completion_tokens" } else { "max_tokens" };
    json!({
        "messages": messages, limit: to.max_tokens,
        "stream_options": (!to.dialect.lacks_stream_options).then(|| json!({"include_usage": true})),
        "cache_control": to.dialect.wants_cache_control.then(|| json!({"type": "ephemeral"})),
    })
}

fn user_content(text: String, images: &[&Image]) -> Value {
    if images.is_empty() {
        return text.into();
    }
    let images =
        images.iter().map(|image| json!({"type": "image_url", "image_url": {"url": image.url()}}));
    let text = (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}));
    text.into_iter().chain(images).collect()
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
        match block {
            Block::Reasoning { text, native: Value::String(field) } => {
                message[field] = text.as_str().into()
            }
            Block::Reasoning { native: details @ Value::Array(_), .. } => {
                message[DETAILS] = details.clone()
            }
            Block::Reasoning { text, native } if native["type"] == "thinking" => {
                let mut chunk = native.clone();
                chunk["thinking"] = json!([{"type": "text", "text": text}]);
                let said = Some(answer.text()).filter(|said| !said.is_empty());
                let said = said.map(|said| json!({"type": "text", "text": said}));
                message["content"] = [chunk].into_iter().chain(said).collect();
            }
            _ => {}
        }
    }
    message
}

pub(super) fn read(event: &Value, draft: &mut Draft) -> Result<(), Fault> {
    let (choice, delta, usage) =
        (&event["choices"][0], &event["choices"][0]["delta"], &event["usage"]);
    if let Some(field) = REASONING.into_iter().find(|field| !text(&delta[field]).is_empty()) {
        let (thought, native) = draft.reasoning(&Value::Null);
        *thought += text(&delta[field]);
        *native = field.into();
    }
    items(&delta[DETAILS]).for_each(|piece| add_detail(draft.reasoning(&DETAILS.into()).1, piece));
    match &delta["content"] {
        Value::Array(chunks) => chunks.iter().try_for_each(|chunk| read_chunk(chunk, draft))?,
        content => draft.append_text(strict_text(content)?),
    }
    draft.append_text(strict_text(&delta["refusal"])?);
    let is_filled = |value: &&Value| {
        value.as_object().is_some_and(|it| !it.is_empty()) || items(value).next().is_some()
    };
    if let Some(content) =
        ["function_call", "audio", "images"].iter().map(|field| &delta[field]).find(is_filled)
    {
        return Err(unknown(content));
    }
    items(&delta["tool_calls"]).try_for_each(|piece| read_call(piece, draft))?;
    let cached = &usage["prompt_tokens_details"]["cached_tokens"];
    draft.count(usage["prompt_tokens"].as_u64(), cached, &usage["completion_tokens"]);
    draft.ending = Some(match strict_text(&choice["finish_reason"])? {
        "" => return Ok(()),
        "stop" | "tool_calls" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => {
            Ending::Complete
        }
        "length" => Ending::Truncated,
        "model_length" => Ending::ContextIsFull,
        reason @ ("insufficient_system_resource" | "abort" | "aborted" | "error") => {
            Ending::Interrupted(reason.into())
        }
        reason => Ending::Abnormal(reason.into()),
    });
    Ok(())
}

/// Mistral sends content as a list of chunks.
fn read_chunk(chunk: &Value, draft: &mut Draft) -> Result<(), Fault> {
    match text(&chunk["type"]) {
        "text" => draft.append_text(strict_text(&chunk["text"])?),
        "thinking" => {
            let (thought, native) = draft.reasoning(&"chunk".into());
            thought.extend(items(&chunk["thinking"]).map(|part| text(&part["text"])));
            native["type"] = "thinking".into();
            if chunk["signature"].is_string() {
                native["signature"] = chunk["signature"].clone();
            }
        }
        // It only numbers a source.
        "reference" => {}
        _ => return Err(unknown(chunk)),
    }
    Ok(())
}

/// Joins the pieces of one text or summary, and keeps every other detail as it came.
fn add_detail(details: &mut Value, piece: &Value) {
    let mut all = details.take().as_array_mut().map(std::mem::take).unwrap_or_default();
    let is_same = |last: &&mut Value| {
        piece["data"].is_null() && ["type", "index"].iter().all(|field| last[field] == piece[field])
    };
    match (all.last_mut().filter(is_same), piece) {
        (Some(Value::Object(last)), Value::Object(fields)) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null() && *value != "")
            {
                match last.get_mut(name) {
                    Some(Value::String(known)) if name == "text" || name == "summary" => {
                        *known += text(value)
                    }
                    _ => drop(last.insert(name.clone(), value.clone())),
                }
            }
        }
        _ => all.push(piece.clone()),
    }
    *details = all.into();
}

fn read_call(piece: &Value, draft: &mut Draft) -> Result<(), Fault> {
    let (key, id, function) = (&piece["index"], text(&piece["id"]), &piece["function"]);
    if !["", "function"].contains(&text(&piece["type"])) {
        return Err(unknown(piece));
    }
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
        piece => call.arguments += strict_text(piece)?,
    }
    if let Some(signature) = piece.get("extra_content") {
        call.native = signature.clone();
    }
    Ok(())
}
