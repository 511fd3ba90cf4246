//! `POST /tools` on a kept-alive connection, the same for toolgate and for llama-server.

use serde_json::{Value, json};

pub(crate) struct Client {
    url: String,
    agent: ureq::Agent,
}

impl Client {
    pub(crate) fn new(url: &str) -> Self {
        Self {
            url: format!("{url}/tools"),
            agent: ureq::Agent::config_builder().proxy(None).build().into(),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.agent.get(&self.url).call().is_ok()
    }

    pub(crate) fn call(&self, tool: &str, params: &Value) -> String {
        let body = json!({"tool": tool, "params": params}).to_string();
        let reply =
            self.agent.post(&self.url).send(body).unwrap().body_mut().read_to_string().unwrap();
        assert!(reply.starts_with(r#"{"plain_text_response""#), "{reply:.300}");
        reply
    }

    pub(crate) fn read_page(&self) {
        assert!(self.call("read_file", &json!({"path": "page"})).len() > 4096);
    }
}

/// Each of so many connections reads the page so often.
pub(crate) fn read_at_once(url: &str, connections: usize, reads: usize) {
    let read = || {
        let client = Client::new(url);
        (0..reads).for_each(|_| client.read_page());
    };
    std::thread::scope(|threads| (0..connections).for_each(|_| drop(threads.spawn(read))));
}
