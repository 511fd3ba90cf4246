//! A model that says what the test has written for it, in whichever API it is asked in.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

use crate::harness::{read_body, read_head};

#[derive(Clone)]
pub(crate) enum Part {
    Say(&'static str),
    Think(&'static str),
    Call(&'static str, String),
    /// 64 KiB that mean nothing.
    Padding,
    /// Until `GET /release`.
    Hold,
    /// Ends the answer, at the limit on tokens.
    Cut,
    /// Ends the connection.
    HangUp,
    /// Reports an overload in mid-stream.
    Fail,
    /// These events, as they are. Like [`Part::Cut`], it ends the answer if it comes last.
    Events(Vec<Value>),
    /// In place of a stream: a status line with any headers, and a body.
    Refuse(&'static str, &'static str),
}

pub(crate) fn call(tool: &'static str, arguments: Value) -> Part {
    Part::Call(tool, arguments.to_string())
}

pub(super) fn exec(command: &str) -> Part {
    call("exec", json!({"command": command}))
}

pub(crate) struct Model {
    pub(crate) url: String,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    script: Mutex<VecDeque<Vec<Part>>>,
    /// Each with its head.
    requests: Mutex<Vec<(String, Value)>>,
    is_released: (Mutex<bool>, Condvar),
    ignores_side_requests: AtomicBool,
    /// By path. Any other `GET` gets a list of two models.
    pages: Mutex<HashMap<String, Value>>,
}

impl Model {
    pub(crate) fn with(script: Vec<Vec<Part>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let shared = Arc::new(Shared { script: Mutex::new(script.into()), ..Shared::default() });
        let model = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            shared: shared.clone(),
        };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || shared.serve(&socket));
            }
        });
        model
    }

    /// A request that offers no tools, as for a title, is answered apart from the script.
    pub(crate) fn for_agent(script: Vec<Vec<Part>>) -> Self {
        let model = Self::with(script);
        model.shared.ignores_side_requests.store(true, Ordering::Relaxed);
        model
    }

    pub(crate) fn set_page(&self, path: &str, page: Value) {
        self.shared.pages.lock().unwrap().insert(path.into(), page);
    }

    pub(crate) fn flag(&self) -> String {
        format!("--model-url={}", self.url)
    }

    pub(crate) fn count(&self) -> usize {
        self.shared.requests.lock().unwrap().len()
    }

    #[track_caller]
    pub(crate) fn request(&self, index: usize) -> Value {
        self.shared.requests.lock().unwrap()[index].1.clone()
    }

    #[track_caller]
    pub(crate) fn sent(&self, index: usize) -> String {
        self.request(index).to_string()
    }

    pub(crate) fn head(&self, index: usize) -> String {
        self.shared.requests.lock().unwrap()[index].0.to_lowercase()
    }
}

impl Shared {
    fn serve(&self, mut socket: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(socket);
        let head = read_head(&mut reader)?;
        let body = read_body(&mut reader, &head.to_lowercase())?;
        let reply = |status: &str, kind: &str| {
            format!("HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nConnection: close\r\n\r\n")
        };
        let path = head.split(' ').nth(1).unwrap().to_owned();
        if !head.starts_with("POST") {
            *self.is_released.0.lock().unwrap() |= path == "/release";
            self.is_released.1.notify_all();
            let page = self.pages.lock().unwrap().get(&path).cloned();
            let page = page.unwrap_or(json!({"data": [{"id": "first"}, {"id": "second"}]}));
            return write!(socket, "{}{page}", reply("200 OK", "application/json"));
        }

        let request: Value = serde_json::from_slice(&body).unwrap();
        let (mut turn, mut parts) = (0, vec![Part::Say("Aside")]);
        if !self.ignores_side_requests.load(Ordering::Relaxed)
            || request.to_string().contains(r#""tools":[{"#)
        {
            let mut requests = self.requests.lock().unwrap();
            requests.push((head, request));
            let ended = vec![Part::Refuse("400 Bad", "the script has ended")];
            (turn, parts) =
                (requests.len(), self.script.lock().unwrap().pop_front().unwrap_or(ended));
        }
        if let [Part::Refuse(status, body)] = &parts[..] {
            return write!(socket, "{}{body}", reply(status, "application/json"));
        }
        socket.write_all(reply("200 OK", "text/event-stream").as_bytes())?;
        let events = match path.rsplit('/').next().unwrap() {
            "completions" => completions,
            "responses" => responses,
            name if name.contains("GenerateContent") => gemini,
            _ => messages,
        };
        if path.contains("/messages") {
            let usage = json!({"input_tokens": 1, "output_tokens": 1});
            let message = json!({"id": format!("message_{turn}"), "role": "assistant", "content": [], "usage": usage});
            write!(
                socket,
                "event: message_start\ndata: {}\n\n",
                json!({"type": "message_start", "message": message})
            )?;
        }
        let is_cut = matches!(parts.last(), Some(Part::Cut | Part::Events(_)));
        for (index, part) in parts.iter().map(Some).chain((!is_cut).then_some(None)).enumerate() {
            match part {
                Some(Part::Hold) => drop(
                    self.is_released.1.wait_while(self.is_released.0.lock().unwrap(), |is| !*is),
                ),
                Some(Part::Padding) => write!(socket, ": {}\n\n", "x".repeat(64 << 10))?,
                Some(Part::HangUp) => break,
                Some(Part::Events(all)) => {
                    all.iter().try_for_each(|event| write!(socket, "data: {event}\n\n"))?
                }
                _ => events(part, index, &format!("id_{turn}_{index}")).iter().try_for_each(
                    |event| {
                        if event.get("candidates").is_some() {
                            return write!(socket, "data: {event}\r\n\r\n");
                        }
                        let name = event["type"].as_str().unwrap_or("message");
                        write!(socket, ": ping\r\n\r\nevent: {name}\r\ndata: {event}\r\n\r\n")
                    },
                )?,
            }
        }
        Ok(())
    }
}

fn halves(text: &str) -> [&str; 2] {
    text.split_at(text.floor_char_boundary(text.len() / 2)).into()
}

// In these four, no part means the ordinary end.

fn completions(part: Option<&Part>, index: usize, id: &str) -> Vec<Value> {
    let delta =
        |delta: Value| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]});
    let end = |reason: &str| {
        vec![json!({"choices": [{"delta": {}, "finish_reason": reason}]}), json!({"choices": []})]
    };
    match part {
        Some(Part::Say(text)) => halves(text).map(|half| delta(json!({"content": half}))).into(),
        Some(Part::Think(text)) => {
            halves(text).map(|half| delta(json!({"reasoning_content": half}))).into()
        }
        Some(Part::Call(name, arguments)) => vec![
            delta(
                json!({"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": halves(arguments)[0]}}]}),
            ),
            delta(
                json!({"tool_calls": [{"index": index, "function": {"arguments": halves(arguments)[1]}}]}),
            ),
        ],
        Some(Part::Fail) => {
            vec![json!({"error": {"message": "Overloaded", "type": "server_error"}})]
        }
        Some(_) => end("length"),
        None => end("stop"),
    }
}

fn responses(part: Option<&Part>, _: usize, id: &str) -> Vec<Value> {
    let deltas = |kind: &str, text: &str| {
        halves(text).map(|half| json!({"type": format!("response.{kind}.delta"), "item_id": id, "delta": half})).to_vec()
    };
    let item = |stage: &str, item: Value| {
        vec![json!({"type": format!("response.output_item.{stage}"), "item": item})]
    };
    let call = |name: &str, arguments| {
        let (namespace, name) =
            name.split_once('/').map_or((None, name), |(outer, name)| (Some(outer), name));
        json!({"type": "function_call", "id": "fc", "call_id": id, "namespace": namespace, "name": name, "arguments": arguments})
    };
    match part {
        Some(Part::Say(text)) => {
            let message = |content| json!({"type": "message", "id": id, "role": "assistant", "content": content});
            let whole = message(json!([{"type": "output_text", "text": text}]));
            [item("added", message(json!([]))), deltas("output_text", text), item("done", whole)]
                .concat()
        }
        Some(Part::Think(text)) => {
            let whole = json!({"type": "reasoning", "id": id, "summary": [{"type": "summary_text", "text": text}], "encrypted_content": "SEALED"});
            [deltas("reasoning_summary_text", text), item("done", whole)].concat()
        }
        Some(Part::Call(name, arguments)) => [
            item("added", call(name, "")),
            deltas("function_call_arguments", arguments),
            item("done", call(name, arguments)),
        ]
        .concat(),
        Some(Part::Fail) => vec![
            json!({"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Overloaded"}}}),
        ],
        Some(_) => vec![
            json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": "max_output_tokens"}}}),
        ],
        None => vec![json!({"type": "response.completed", "response": {"id": id, "error": null}})],
    }
}

fn messages(part: Option<&Part>, index: usize, id: &str) -> Vec<Value> {
    let block = |start: Value, deltas: Vec<Value>| {
        let deltas = deltas
            .into_iter()
            .map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta}));
        let start = json!({"type": "content_block_start", "index": index, "content_block": start});
        [start]
            .into_iter()
            .chain(deltas)
            .chain([json!({"type": "content_block_stop", "index": index})])
            .collect()
    };
    let deltas = |kind: &str, field: &str, text: &str| {
        halves(text).map(|half| json!({"type": kind, field: half})).to_vec()
    };
    let end = |reason: &str| {
        vec![
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 1}}),
            json!({"type": "message_stop"}),
        ]
    };
    match part {
        Some(Part::Say(text)) => {
            block(json!({"type": "text", "text": ""}), deltas("text_delta", "text", text))
        }
        Some(Part::Think(text)) => {
            let signature = vec![json!({"type": "signature_delta", "signature": "SEALED"})];
            block(
                json!({"type": "thinking", "thinking": ""}),
                [deltas("thinking_delta", "thinking", text), signature].concat(),
            )
        }
        Some(Part::Call(name, arguments)) => block(
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            deltas("input_json_delta", "partial_json", arguments),
        ),
        Some(Part::Fail) => vec![
            json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ],
        Some(_) => end("max_tokens"),
        None => end("end_turn"),
    }
}

fn gemini(part: Option<&Part>, _: usize, _: &str) -> Vec<Value> {
    let (part, reason) = match part {
        Some(Part::Say(text)) => (json!({"text": text}), None),
        Some(Part::Call(name, arguments)) => (
            json!({"functionCall": {"name": name, "args": serde_json::from_str::<Value>(arguments).unwrap()}}),
            None,
        ),
        _ => (json!({"text": ""}), Some("STOP")),
    };
    vec![
        json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": reason}]}),
    ]
}
