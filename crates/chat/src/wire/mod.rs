//! Translates between a transcript and the three model APIs.
//!
//! [`body`] normalises the transcript into [`Turns`], which each API's module writes as a request.
//! [`read`] passes each streamed event to that module, which adds the event to a [`Draft`].
//!
//! Events are read leniently, as untyped JSON, because servers that imitate an API leave fields out
//! and add their own. But content or a finish reason of an unknown kind is an error.

mod completions;
mod dialect;
mod draft;
mod examples;
mod messages;
mod responses;
pub mod tools;
mod turns;

use std::sync::Arc;

use serde_json::{Value, json};
use toolgate_gateway::Offer;
use toolgate_gateway::llm::Api;

use crate::transcript::{Entry, IMAGE_WEIGHT};
pub(crate) use dialect::{Dialect, is_about_images};
pub(crate) use draft::{Draft, Ending};
use turns::{Turn, Turns};

pub(crate) struct Request<'a> {
    pub(crate) system: &'a str,
    pub(crate) entries: &'a [Arc<Entry>],
    pub(crate) tools: &'a [Offer],
    /// The images in this many entries are left out.
    pub(crate) refused_images: usize,
}

/// Whom a request is for.
pub(crate) struct Recipient<'a> {
    pub(crate) api: Api,
    /// As `PROVIDER/MODEL`, the form that `Answer::model` has.
    pub(crate) model: &'a str,
    pub(crate) max_tokens: Option<u32>,
    pub(crate) dialect: Dialect,
    /// Whether the model is so small that it needs [`examples`].
    pub(crate) is_tiny: bool,
}

pub(crate) struct Body {
    pub(crate) json: Value,
    /// For the answer's `prefix`.
    pub(crate) prefix: String,
    /// In bytes, with each image counted as a text of as many tokens.
    pub(crate) size: usize,
    pub(crate) has_images: bool,
}

/// Why an event ends a stream.
pub(crate) enum Fault {
    /// The server's own error.
    Reported(Value),
    /// Content of a kind that toolgate does not know. Skipping it could change what the answer means.
    Unknown(String),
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
    let parameters = tools::schema(parameters);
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

pub(crate) fn body(
    to: &Recipient,
    &Request { system, entries, tools, refused_images }: &Request,
) -> Body {
    let define = |tool: &Offer| {
        let mut tool = Offer { name: tools::name(&tool.name), ..tool.clone() };
        if to.is_tiny {
            examples::simplify(&mut tool);
        }
        definition(to.api, &tool)
    };
    let examples = if to.is_tiny { examples::turns(tools) } else { Vec::new() };
    let tools = Value::from_iter(tools.iter().map(define));
    let mut turns =
        Turns::new(entries, refused_images, to.model, to.dialect, &json!([system, tools]));
    let images = turns.all.iter().flat_map(|turn| match turn {
        Turn::User(_, images) => &images[..],
        _ => &[],
    });
    let (count, encoded) =
        (images.clone().count(), images.map(|it| it.base64.len()).sum::<usize>());
    let prefix = turns.prefix();
    turns.all.splice(..0, examples);
    let mut json = match to.api {
        Api::OpenaiCompletions => completions::body(system, turns.all, to),
        Api::OpenaiResponses => responses::body(system, turns.all, to.max_tokens),
        Api::AnthropicMessages => messages::body(system, turns.all, to.max_tokens),
    };
    json["stream"] = true.into();
    if items(&tools).next().is_some() {
        json["tools"] = tools;
    }
    let size = json.to_string().len() - encoded + count * IMAGE_WEIGHT;
    Body { json, prefix, size, has_images: count > 0 }
}

/// Adds one event to `draft`.
pub(crate) fn read(api: Api, event: &Value, draft: &mut Draft) -> Result<(), Fault> {
    match (&event["error"], &event["response"]["error"]) {
        (Value::Null, Value::Null) if event["type"] == "error" => {
            return Err(Fault::Reported(event.clone()));
        }
        (Value::Null, Value::Null) => {}
        (Value::Null, error) | (error, _) => return Err(Fault::Reported(error.clone())),
    }
    match api {
        Api::OpenaiCompletions => completions::read(event, draft),
        Api::OpenaiResponses => responses::read(event, draft),
        Api::AnthropicMessages => messages::read(event, draft),
    }
}

/// A field that must be text, if it is there at all.
fn strict_text(value: &Value) -> Result<&str, Fault> {
    value.as_str().or(value.is_null().then_some("")).ok_or_else(|| unknown(value))
}

fn unknown(content: &Value) -> Fault {
    Fault::Unknown(format!("{:.200}", content.to_string()))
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
            response.output_item.added response.output_item.done function_call reasoning finish_reason length \
            text reasoning_details usage";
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
                let to = Recipient { api, model: "m", max_tokens: None, dialect: Dialect::default(), is_tiny: false };
                let sent = body(&to, &Request { system: "", entries: &entries, tools: &[], refused_images: 0 }).json;
                prop_assert_eq!(sent.to_string().matches(turns::UNFINISHED).count(), count);
            }
        }
    }
}
