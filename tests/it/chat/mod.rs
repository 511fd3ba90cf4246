//! The agent loop, its models, and its two faces.

pub(crate) mod browser;
mod context;
mod conversations;
mod models;
mod permissions;
mod providers;
pub(crate) mod scripted;
mod terminal;
mod turns;

use std::process::Output;

use serde_json::{Value, json};

use crate::harness::{Server, Site, eventually};
use scripted::Model;

const APIS: [&str; 3] = ["openai-completions", "openai-responses", "anthropic-messages"];

/// One red pixel.
pub(crate) const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC";

/// `toolgate chat -p`, with the core tools and no terminal.
fn task(site: &Site, model: &Model, flags: &[&str]) -> Output {
    let args = ["chat", "-p", "go", "--model=m", &model.flag()];
    let tools = flags
        .iter()
        .all(|flag| !flag.starts_with("--tools="))
        .then_some("--tools=read,write,patch,exec");
    site.toolgate(&args).args(flags).args(tools).output().unwrap()
}

/// One conversation, through `/api`.
pub(crate) struct Conversation<'a> {
    server: &'a Server,
    pub(crate) route: String,
}

impl<'a> Conversation<'a> {
    pub(crate) fn begin(server: &'a Server, options: Value) -> Self {
        let created = server.operate("POST", "/api/conversations", options);
        let id = created.json()["id"].as_str().expect(&created.body).to_owned();
        Self { server, route: format!("/api/conversations/{id}") }
    }

    #[track_caller]
    fn post(&self, action: &str, body: Value) -> Value {
        let answer = self.server.operate("POST", &format!("{}{action}", self.route), body);
        assert_eq!(answer.status, 200, "{}", answer.body);
        answer.json()
    }

    pub(crate) fn send(&self, text: &str) {
        self.post("/messages", json!({"text": text}));
    }

    pub(crate) fn get(&self) -> Value {
        self.server.operate("GET", &self.route, Value::Null).json()
    }

    /// Its entries, once the run has ended.
    pub(crate) fn entries(&self) -> Vec<Value> {
        eventually("the run ends", || self.get()["running"] == false);
        self.get()["entries"].as_array().unwrap().clone()
    }
}
