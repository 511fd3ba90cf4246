//! Translates between a transcript and the three model APIs.
//!
//! [`body`] normalises the transcript into [`Turn`]s, which each API's module writes as a request.
//! [`read`] passes each streamed event to that module, which adds the event to a [`Draft`].
//!
//! Events are read leniently, as untyped JSON, because servers that imitate an API leave fields out
//! and add their own.

mod completions;
mod draft;
mod messages;
mod responses;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Value, json};
use toolgate_gateway::Offer;
use toolgate_gateway::llm::Api;

use crate::shorten;
use crate::transcript::{Answer, Block, Entry, Outcome, ToolCall};
pub(crate) use draft::{Draft, Ending};

const UNFINISHED: &str = "toolgate stopped before this call ended. It may have had effects";

pub(crate) struct Request<'a> {
    pub(crate) system: &'a str,
    pub(crate) entries: &'a [Arc<Entry>],
    pub(crate) tools: &'a [Offer],
}

/// A transcript as every API wants it: each call has exactly one result, right after its answer.
enum Turn {
    User(String),
    Model(Vec<Block>),
    Results(Vec<(String, Result<String, String>)>),
}

pub(crate) fn route(api: Api) -> &'static str {
    match api {
        Api::OpenaiCompletions => "chat/completions",
        Api::OpenaiResponses => "responses",
        Api::AnthropicMessages => "messages",
    }
}

/// An item of a request's `tools`.
pub fn definition(api: Api, Offer { name, description, parameters, .. }: &Offer) -> Value {
    match api {
        Api::OpenaiCompletions => json!({
            "type": "function",
            "function": {"name": name, "description": description, "parameters": parameters},
        }),
        // Strict mode, the default there, would make every optional argument required.
        Api::OpenaiResponses => json!({
            "type": "function", "name": name, "description": description,
            "parameters": parameters, "strict": false,
        }),
        Api::AnthropicMessages => {
            json!({"name": name, "description": description, "input_schema": parameters})
        }
    }
}

/// The message that answers the call with this id.
pub fn result(api: Api, id: &str, outcome: Result<String, String>) -> Value {
    let is_error = outcome.is_err();
    let text = outcome.unwrap_or_else(|error| format!("Error: {error}"));
    match api {
        Api::OpenaiCompletions => json!({"role": "tool", "tool_call_id": id, "content": text}),
        Api::OpenaiResponses => {
            json!({"type": "function_call_output", "call_id": id, "output": text})
        }
        Api::AnthropicMessages => json!({
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": id, "content": text, "is_error": is_error}],
        }),
    }
}

/// Builds a request's body. `model` is `PROVIDER/MODEL`, the form that `Answer::model` has.
pub(crate) fn body(api: Api, model: &str, max_tokens: Option<u32>, request: &Request) -> Value {
    let (system, turns) = (request.system, turns(request.entries, model));
    let mut body = match api {
        Api::OpenaiCompletions => completions::body(system, turns, max_tokens),
        Api::OpenaiResponses => responses::body(system, turns, max_tokens),
        Api::AnthropicMessages => messages::body(system, turns, max_tokens),
    };
    body["stream"] = true.into();
    if !request.tools.is_empty() {
        body["tools"] = request.tools.iter().map(|tool| definition(api, tool)).collect();
    }
    body
}

/// Adds one event to `draft`. Fails with the error, if the event reports one.
pub(crate) fn read(api: Api, event: &Value, draft: &mut Draft) -> Result<(), Value> {
    match (&event["error"], &event["response"]["error"]) {
        (Value::Null, Value::Null) if event["type"] == "error" => return Err(event.clone()),
        (Value::Null, Value::Null) => {}
        (Value::Null, error) | (error, _) => return Err(error.clone()),
    }
    match api {
        Api::OpenaiCompletions => completions::read(event, draft),
        Api::OpenaiResponses => responses::read(event, draft),
        Api::AnthropicMessages => messages::read(event, draft),
    }
    Ok(())
}

fn turns(entries: &[Arc<Entry>], model: &str) -> Vec<Turn> {
    let outcomes: HashMap<_, _> = entries
        .iter()
        .filter_map(|entry| match &**entry {
            Entry::Outcome(outcome) => Some((outcome.call, outcome)),
            _ => None,
        })
        .collect();
    let (mut turns, mut ids) = (Vec::new(), HashSet::new());
    for entry in entries {
        match (&**entry, turns.last_mut()) {
            // Some chat templates insist that the roles alternate.
            (Entry::User { text }, Some(Turn::User(earlier))) => *earlier += &format!("\n\n{text}"),
            (Entry::Undone { text, .. }, Some(Turn::User(earlier))) => {
                earlier.insert_str(0, &format!("[{text}]\n\n"))
            }
            (Entry::User { text }, _) => turns.push(Turn::User(text.clone())),
            (Entry::Undone { text, .. }, _) => turns.push(Turn::User(format!("[{text}]"))),
            (Entry::Answer(answer), _) => {
                let answer = sanitize(answer, model, &mut ids);
                let results: Vec<_> = answer
                    .calls()
                    .map(|call| (call.id.clone(), result_text(outcomes.get(&call.call).copied())))
                    .collect();
                if answer.blocks.iter().any(|block| !matches!(block, Block::Reasoning { .. })) {
                    turns.push(Turn::Model(answer.blocks));
                }
                turns.extend((!results.is_empty()).then_some(Turn::Results(results)));
            }
            (Entry::Outcome(_) | Entry::Notice { .. }, _) => {}
        }
    }
    turns
}

/// Removes or replaces what a server would refuse: another model's reasoning, blank text, arguments
/// that are not JSON, and a call id that is already in use.
fn sanitize(answer: &Answer, model: &str, ids: &mut HashSet<String>) -> Answer {
    let is_own = answer.model == model;
    let block = |block: &Block| match block {
        Block::Text { text, .. } => (!text.trim().is_empty()).then(|| block.clone()),
        Block::Reasoning { native, .. } => (is_own && !native.is_null()).then(|| block.clone()),
        Block::Call(call) => {
            let keeps_id = is_own && !call.id.is_empty() && ids.insert(call.id.clone());
            Some(Block::Call(ToolCall {
                call: call.call,
                id: if keeps_id { call.id.clone() } else { format!("call_{}", call.call) },
                tool: if call.tool.is_empty() { "unnamed".into() } else { call.tool.clone() },
                arguments: call.params().map_or_else(|| "{}".into(), |_| call.arguments.clone()),
                native: if is_own { call.native.clone() } else { Value::Null },
            }))
        }
    };
    Answer { model: model.into(), blocks: answer.blocks.iter().filter_map(block).collect() }
}

fn result_text(outcome: Option<&Outcome>) -> Result<String, String> {
    let Outcome { text, is_error, room, .. } = outcome.ok_or(UNFINISHED)?;
    let text = shorten::clip(text, room.unwrap_or(usize::MAX)).into_owned();
    if *is_error { Err(text) } else { Ok(text) }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// JSON made of the APIs' own words, in any shape.
    fn events() -> impl Strategy<Value = Vec<Value>> {
        let words = "type choices delta content tool_calls index id function name arguments item item_id \
            content_block content_block_start content_block_delta tool_use thinking signature partial_json \
            response.output_item.added response.output_item.done function_call reasoning finish_reason length";
        let word = || prop::sample::select(words.split_whitespace().collect::<Vec<_>>());
        let leaf = prop_oneof![
            word().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            Just(Value::Null)
        ];
        let value = leaf.prop_recursive(5, 64, 8, move |inner| {
            let fields =
                prop::collection::vec((word(), inner.clone()), 0..8).prop_map(Value::from_iter);
            prop_oneof![fields, prop::collection::vec(inner, 0..3).prop_map(Value::from)]
        });
        prop::collection::vec(value, 0..12)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn whatever_a_server_sends_can_be_sent_back(events in events()) {
            for api in [Api::OpenaiCompletions, Api::OpenaiResponses, Api::AnthropicMessages] {
                let mut draft = Draft::new("m".into());
                events.iter().for_each(|event| drop(read(api, event, &mut draft)));
                let count = draft.answer.calls().count();
                let entries = [Arc::new(Entry::Answer(draft.answer))];
                let sent = body(api, "m", None, &Request { system: "", entries: &entries, tools: &[] });
                prop_assert_eq!(sent.to_string().matches(UNFINISHED).count(), count);
            }
        }
    }
}
