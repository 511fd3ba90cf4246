//! A bare MCP client on stdio, which sees every line.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

pub(crate) struct McpClient {
    pub(crate) process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    /// What each request carries, from 2026-07-28 on.
    meta: Value,
    last_id: u64,
}

impl McpClient {
    pub(crate) fn start(mut command: Command, version: &str, capabilities: Value) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut client = Self { process, lines, meta: json!({}), last_id: 0 };
        let info = json!({"name": "test", "version": "1"});
        if version < "2026" {
            let hello = json!({"protocolVersion": version, "capabilities": capabilities, "clientInfo": info});
            assert_eq!(client.ask("initialize", hello)["result"]["protocolVersion"], version);
            client.send(json!({"method": "notifications/initialized"}));
        } else {
            let fields = [
                ("protocolVersion", json!(version)),
                ("clientInfo", info),
                ("clientCapabilities", capabilities),
            ];
            client.meta = fields
                .into_iter()
                .map(|(name, value)| (format!("io.modelcontextprotocol/{name}"), value))
                .collect();
        }
        client
    }

    pub(crate) fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        self.process.stdin.as_ref().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    /// Returns the request's id.
    pub(crate) fn begin(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        self.meta
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(name, value)| params["_meta"][name] = value.clone());
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    /// Anything on stdout but the protocol fails the test.
    #[track_caller]
    pub(crate) fn receive(&mut self) -> Value {
        let message: Value = serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap();
        assert_eq!(message["jsonrpc"], "2.0");
        message
    }

    #[track_caller]
    pub(crate) fn until(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        std::iter::repeat_with(|| self.receive()).find(is_wanted).unwrap()
    }

    #[track_caller]
    pub(crate) fn answer_to(&mut self, id: u64) -> Value {
        self.until(|message| message["id"] == id && message.get("method").is_none())
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.answer_to(id)
    }

    #[track_caller]
    pub(crate) fn call(&mut self, name: &str, arguments: Value) -> Value {
        self.ask("tools/call", json!({"name": name, "arguments": arguments}))["result"].take()
    }
}

impl Drop for McpClient {
    fn drop(&mut self) {
        self.process.stdin.take();
        let _ = self.process.wait();
    }
}
