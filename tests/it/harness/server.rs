//! A running `toolgate serve`, and a client for it.
//!
//! Files are put and fetched through the tools, since not every runtime shares a disk with the test.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, ExitStatus, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request};

use super::processes::figure;
use super::{Site, eventually, kill};

pub(crate) struct Server {
    pub(crate) site: Site,
    pub(crate) url: String,
    /// What start-up printed on stdout.
    pub(crate) banner: String,
    process: Child,
    client: ureq::Agent,
}

pub(crate) struct Answer {
    pub(crate) status: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
    pub(crate) bytes: Vec<u8>,
}

impl Answer {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect(&self.body)
    }

    /// The message of an error reply, which must have this status.
    #[track_caller]
    pub(crate) fn error(&self, status: u16) -> String {
        let error = &self.json()["error"];
        assert_eq!((self.status, &error["code"]), (status, &json!(status)), "{}", self.body);
        error["message"].as_str().unwrap().to_owned()
    }

    /// The status and the kind of an error reply.
    #[track_caller]
    pub(crate) fn kind(&self) -> (u16, String) {
        (self.status, self.json()["error"]["kind"].as_str().expect(&self.body).into())
    }
}

impl Server {
    #[track_caller]
    pub(crate) fn start(site: &Site, command: Command) -> Self {
        Self::try_start(site, command).unwrap_or_else(|errors| panic!("no start: {errors}"))
    }

    pub(crate) fn try_start(site: &Site, mut command: Command) -> Result<Self, String> {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut banner = String::new();
        for line in BufReader::new(process.stdout.take().unwrap()).lines().map(Result::unwrap) {
            banner += &format!("{line}\n");
            if line.starts_with("operator token") {
                break;
            }
        }
        let Some(url) = banner.split_whitespace().find(|word| word.starts_with("http://")) else {
            let output = process.wait_with_output().unwrap();
            assert!(!output.status.success());
            return Err(super::stderr(&output));
        };
        let url = url.replace("0.0.0.0", "127.0.0.1");
        let client = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        Ok(Self { site: site.clone(), url, banner, process, client: client.build().into() })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id()
    }

    pub(crate) fn address(&self) -> &str {
        self.url.split('/').nth(2).unwrap()
    }

    /// A request to `/api`, with the token that start-up printed.
    pub(crate) fn operate(&self, method: &str, route: &str, body: Value) -> Answer {
        let token = format!("Bearer {}", self.banner.split_whitespace().last().unwrap());
        self.send(method, route, &[("authorization", &token)], body.to_string())
    }

    /// The calls that wait for approval, once there are this many.
    #[track_caller]
    pub(crate) fn waiting(&self, count: usize) -> Vec<Value> {
        let mut waiting = Vec::new();
        eventually("so many calls wait", || {
            waiting = self
                .operate("GET", "/api/approvals", Value::Null)
                .json()
                .as_array()
                .unwrap()
                .clone();
            waiting.len() == count
        });
        waiting
    }

    pub(crate) fn answer(&self, call: &Value, answer: Value) -> Answer {
        self.operate("POST", &format!("/api/approvals/{}", call["id"].as_str().unwrap()), answer)
    }

    /// How it exited, and what it had printed on stderr.
    pub(crate) fn stop(mut self, signal: Signal) -> (ExitStatus, String) {
        kill(self.pid(), signal);
        let status = self.process.wait().unwrap();
        (status, std::io::read_to_string(self.process.stderr.take().unwrap()).unwrap())
    }

    pub(crate) fn send(
        &self,
        method: &str,
        route: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Answer {
        let request = Request::builder().method(method).uri(format!("{}{route}", self.url));
        let request = headers.iter().fold(request, |request, &(k, v)| request.header(k, v));
        let response = match method {
            "POST" | "PUT" | "PATCH" => self.client.run(request.body(body.as_ref()).unwrap()),
            _ => self.client.run(request.body(()).unwrap()),
        };
        let (head, body) = response.unwrap().into_parts();
        let mut bytes = Vec::new();
        body.into_reader().read_to_end(&mut bytes).unwrap();
        let body = String::from_utf8_lossy(&bytes).into_owned();
        Answer { status: head.status.as_u16(), headers: head.headers, body, bytes }
    }

    pub(crate) fn get(&self, route: &str, headers: &[(&str, &str)]) -> Answer {
        self.send("GET", route, headers, "")
    }

    pub(crate) fn post(&self, tool: &str, params: Value, headers: &[(&str, &str)]) -> Answer {
        self.send("POST", "/tools", headers, json!({"tool": tool, "params": params}).to_string())
    }

    /// Sends a call, and leaves the connection to the test.
    pub(crate) fn begin(&self, body: Value) -> TcpStream {
        self.begin_with("", body)
    }

    /// Each of `headers` ends in CRLF.
    pub(crate) fn begin_with(&self, headers: &str, body: Value) -> TcpStream {
        let (mut connection, body) =
            (TcpStream::connect(self.address()).unwrap(), body.to_string());
        let head =
            format!("POST /tools HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        connection.write_all((head + &body).as_bytes()).unwrap();
        connection
    }

    /// Waits for `part` to come out of a connection.
    pub(crate) fn read_until(connection: &mut TcpStream, part: &str) -> String {
        let (mut seen, mut chunk) = (String::new(), [0; 4096]);
        while !seen.contains(part) {
            let size = connection.read(&mut chunk).unwrap();
            assert!(size > 0, "it ended without {part:?}:\n{seen}");
            seen += &String::from_utf8_lossy(&chunk[..size]);
        }
        seen
    }

    /// The reply of a call that must succeed.
    #[track_caller]
    pub(crate) fn call(&self, tool: &str, params: Value) -> Value {
        let answer = self.post(tool, params, &[]);
        let reply = answer.json();
        assert!(answer.status == 200 && reply.get("error").is_none(), "{:.2000}", answer.body);
        reply
    }

    #[track_caller]
    pub(crate) fn text(&self, tool: &str, params: Value) -> String {
        self.call(tool, params)["plain_text_response"].as_str().unwrap().to_owned()
    }

    /// The error of a valid call that must fail.
    #[track_caller]
    pub(crate) fn failure(&self, tool: &str, params: Value) -> String {
        let answer = self.post(tool, params, &[]);
        assert_eq!(answer.status, 200, "{}", answer.body);
        answer.json()["error"].as_str().expect(&answer.body).to_owned()
    }

    #[track_caller]
    pub(crate) fn read(&self, path: &str) -> String {
        self.text("read_file", json!({"path": path}))
    }

    #[track_caller]
    pub(crate) fn cannot_read(&self, path: &str) -> String {
        self.failure("read_file", json!({"path": path}))
    }

    #[track_caller]
    pub(crate) fn write(&self, path: &str, content: &str) {
        self.call("write_file", json!({"path": path, "content": content}));
    }

    #[track_caller]
    pub(crate) fn cannot_write(&self, path: &str) -> String {
        self.failure("write_file", json!({"path": path, "content": "changed"}))
    }

    #[track_caller]
    pub(crate) fn edit(&self, path: &str, old: &str, new: &str) {
        self.call(
            "edit_file",
            json!({"path": path, "edits": [{"old_text": old, "new_text": new}]}),
        );
    }

    /// The whole reply, exit code included.
    #[track_caller]
    pub(crate) fn exec(&self, command: &str) -> String {
        self.text("exec_shell_command", json!({"command": command, "timeout": 600}))
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub(crate) fn sh(&self, command: &str) -> String {
        let reply = self.exec(command);
        reply.strip_suffix("\n[exit code: 0]").expect(&reply).to_owned()
    }

    /// The whole reply of a command that must fail.
    #[track_caller]
    pub(crate) fn sh_fails(&self, command: &str) -> String {
        let reply = self.exec(command);
        assert!(!reply.ends_with("[exit code: 0]"), "{command} succeeded: {reply}");
        reply
    }

    #[track_caller]
    pub(crate) fn put_bytes(&self, path: &str, bytes: &[u8]) {
        self.sh(&format!("echo {} | base64 -d > {path}", BASE64_STANDARD.encode(bytes)));
    }

    #[track_caller]
    pub(crate) fn bytes(&self, path: &str) -> Vec<u8> {
        let reply = self.post("read_file", json!({"path": path}), &[("x-resp-type", "base64")]);
        let json = reply.json();
        let bytes = BASE64_STANDARD.decode(json["base64"].as_str().expect(&reply.body)).unwrap();
        assert_eq!(json["size_bytes"], bytes.len());
        bytes
    }

    /// Returns the new sandbox's id.
    #[track_caller]
    pub(crate) fn new_sandbox(&self, request: Value) -> String {
        let answer = self.send("POST", "/sandboxes", &[], request.to_string());
        answer.json()["id"].as_str().expect(&answer.body).to_owned()
    }

    /// The whole reply's body, for a command in the place that `header` names.
    pub(crate) fn exec_in(&self, header: (&str, &str), command: &str) -> String {
        self.post("exec", json!({"command": command}), &[header]).body
    }

    /// The most memory that the gateway or the worker has ever held, in MiB, less its program's own pages.
    pub(crate) fn peak_memory(&self) -> u64 {
        let gateway = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let peak = |status: String| {
            figure(&status, "VmHWM:").saturating_sub(figure(&status, "RssFile:")) >> 10
        };
        peak(gateway).max(peak(self.sh("cat /proc/$PPID/status")))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Ok(None) = self.process.try_wait() {
            kill(self.pid(), Signal::TERM);
            let _ = self.process.wait();
        }
    }
}
