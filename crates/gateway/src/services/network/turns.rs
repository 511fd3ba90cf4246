//! Reads a model's reply as it passes, to learn what the model asks a launched client to do.
//!
//! A [`TurnReader`] knows the APIs of Anthropic and Gemini, and both of OpenAI's, as a stream of events or as one
//! JSON object. It changes nothing and refuses nothing: what it cannot read is only missing from the journal.

use serde_json::Value;

use crate::model::step::{MAX_REQUESTED, ToolRequest, Turn};

/// A longer event or object is skipped.
const MAX_JSON_SIZE: usize = 1 << 20;
const MAX_INPUT_SIZE: usize = 64 << 10;
const MAX_SAID_SIZE: usize = 2 << 10;

#[derive(Default)]
pub(super) struct TurnReader {
    is_stream: bool,
    /// The line of a stream, or else the whole body, so far.
    unread: Vec<u8>,
    /// Each tool's name, and its input as text.
    calls: Vec<(String, String)>,
    said: String,
    pub(super) has_ended: bool,
}

impl TurnReader {
    pub(super) fn new(is_stream: bool) -> Self {
        Self { is_stream, ..Self::default() }
    }

    pub(super) fn read(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unread.extend(&piece[..piece.len().min(MAX_JSON_SIZE - self.unread.len())]);
            if self.is_stream && piece.ends_with(b"\n") {
                self.parse();
            }
        }
    }

    pub(super) fn take(&mut self) -> Turn {
        self.parse();
        let request = |(tool, input): (String, String)| ToolRequest {
            tool,
            input: serde_json::from_str(&input).unwrap_or(input.into()),
        };
        Turn {
            requested: self.calls.drain(..).map(request).collect(),
            said: std::mem::take(&mut self.said),
        }
    }

    fn parse(&mut self) {
        let unread = std::mem::take(&mut self.unread);
        let json = unread.strip_prefix(b"data:").unwrap_or(&unread).trim_ascii();
        self.has_ended |= json == b"[DONE]";
        if let Ok(event) = serde_json::from_slice(json) {
            self.anthropic(&event);
            self.completions(&event["choices"][0]);
            self.responses(&event);
            self.gemini(&event["candidates"][0]);
        }
    }

    fn anthropic(&mut self, event: &Value) {
        for block in items(&event["content"]) {
            self.say(&block["text"]);
            if block["type"] == "tool_use" {
                self.begin_call(&block["name"], &block["input"]);
            }
        }
        if event["content_block"]["type"] == "tool_use" {
            self.begin_call(&event["content_block"]["name"], &Value::Null);
        }
        self.say(&event["delta"]["text"]);
        self.continue_call(&event["delta"]["partial_json"]);
        self.has_ended |= event["type"] == "message_stop";
    }

    fn completions(&mut self, choice: &Value) {
        for message in [&choice["delta"], &choice["message"]] {
            self.say(&message["content"]);
            for function in items(&message["tool_calls"]).map(|call| &call["function"]) {
                self.begin_call(&function["name"], &Value::Null);
                self.continue_call(&function["arguments"]);
            }
        }
        self.has_ended |= choice["finish_reason"].is_string();
    }

    fn responses(&mut self, event: &Value) {
        let done = Some(&event["item"]).filter(|_| event["type"] == "response.output_item.done");
        for item in items(&event["output"]).chain(done) {
            let input = ["arguments", "input"].iter().find_map(|field| item.get(field));
            self.begin_call(&item["name"], input.unwrap_or(&Value::Null));
        }
        items(&event["output"])
            .flat_map(|item| items(&item["content"]))
            .for_each(|part| self.say(&part["text"]));
        if event["type"] == "response.output_text.delta" {
            self.say(&event["delta"]);
        }
        self.has_ended |= event["type"] == "response.completed";
    }

    fn gemini(&mut self, candidate: &Value) {
        for part in items(&candidate["content"]["parts"]).filter(|part| part["thought"] != true) {
            self.say(&part["text"]);
            self.begin_call(&part["functionCall"]["name"], &part["functionCall"]["args"]);
        }
        self.has_ended |= candidate["finishReason"].is_string();
    }

    fn begin_call(&mut self, name: &Value, input: &Value) {
        let Some(name) = name.as_str().filter(|name| !name.is_empty()) else { return };
        if self.calls.len() < MAX_REQUESTED {
            self.calls.push((format!("{name:.200}"), String::new()));
            self.continue_call(&if input.is_object() {
                input.to_string().into()
            } else {
                input.clone()
            });
        }
    }

    fn continue_call(&mut self, more: &Value) {
        self.calls
            .last_mut()
            .into_iter()
            .for_each(|(_, input)| append(input, more, MAX_INPUT_SIZE));
    }

    fn say(&mut self, more: &Value) {
        append(&mut self.said, more, MAX_SAID_SIZE);
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn append(text: &mut String, more: &Value, limit: usize) {
    let more = more.as_str().unwrap_or_default();
    *text += &more[..more.floor_char_boundary(limit - text.len())];
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn read(body: &str, piece_size: usize) -> Value {
        let mut reader =
            TurnReader { is_stream: body.starts_with("data:"), ..TurnReader::default() };
        body.as_bytes().chunks(piece_size).for_each(|piece| reader.read(piece));
        json!(reader.take())
    }

    fn replies() -> Vec<String> {
        let stream =
            |events: Value| items(&events).map(|event| format!("data: {event}\r\n\r\n")).collect();
        let (whole, parsed) = (r#"{"a":"é"}"#, json!({"a": "é"}));
        let function = |function| json!({"tool_calls": [{"function": function}], "content": null});
        let gemini = json!({"candidates": [{"content": {"parts": [
            {"text": "Hm.", "thought": true}, {"text": "So."}, {"functionCall": {"name": "run", "args": parsed}},
        ]}}]});
        vec![
            stream(json!([
                {"delta": {"text": "So."}},
                {"content_block": {"type": "tool_use", "name": "run", "input": {}}},
                {"delta": {"partial_json": &whole[..3]}},
                {"delta": {"partial_json": &whole[3..]}},
            ])),
            format!("{:#}", json!({"content": [{"text": "So."}, {"type": "tool_use", "name": "run", "input": parsed}]})),
            stream(json!([
                {"choices": [{"delta": {"content": "So."}}]},
                {"choices": [{"delta": function(json!({"name": "run", "arguments": &whole[..3]}))}]},
                {"choices": [{"delta": function(json!({"name": "", "arguments": &whole[3..]}))}]},
            ])),
            stream(json!([
                {"type": "response.output_text.delta", "delta": "So."},
                {"type": "response.output_item.added", "item": {"name": "run", "arguments": ""}},
                {"type": "response.output_item.done", "item": {"name": "run", "arguments": whole}},
            ])),
            json!({"output": [{"content": [{"text": "So."}]}, {"name": "run", "arguments": whole}]}).to_string(),
            gemini.to_string(),
            stream(json!([gemini])),
        ]
    }

    #[test]
    fn an_event_that_is_too_long_costs_only_itself() {
        let long = format!(
            "data: {}\n{}",
            json!({"delta": {"text": "x".repeat(MAX_JSON_SIZE)}}),
            replies()[0]
        );
        assert_eq!(read(&long, 4096), read(&replies()[0], 4096));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), ..Default::default() })]

        #[test]
        fn each_api_gives_the_same_turn_however_it_is_cut(reply in prop::sample::select(replies()), size in 1..90_usize) {
            prop_assert_eq!(read(&reply, size), json!({"requested": [{"tool": "run", "input": {"a": "é"}}], "said": "So."}));
        }
    }
}
