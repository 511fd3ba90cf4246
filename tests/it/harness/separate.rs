//! A client for one separate sandbox.

use serde_json::{Value, json};

use super::Server;
use super::server::Answer;

pub(crate) struct Separate<'a> {
    pub(crate) server: &'a Server,
    pub(crate) id: String,
}

impl Server {
    #[track_caller]
    pub(crate) fn separate(&self, request: Value) -> Separate<'_> {
        Separate { server: self, id: self.new_sandbox(request) }
    }

    pub(crate) fn try_separate(&self, request: Value) -> Answer {
        self.send("POST", "/sandboxes", &[], request.to_string())
    }
}

impl Separate<'_> {
    /// `rest` follows the sandbox's own route.
    pub(crate) fn send(&self, method: &str, rest: &str, body: impl AsRef<[u8]>) -> Answer {
        self.server.send(method, &format!("/sandboxes/{}{rest}", self.id), &[], body)
    }

    /// For a request that must succeed.
    #[track_caller]
    pub(crate) fn ok(&self, method: &str, rest: &str, body: impl AsRef<[u8]>) -> Answer {
        let answer = self.send(method, rest, body);
        assert_eq!(answer.status, 200, "{:.2000}", answer.body);
        answer
    }

    pub(crate) fn try_exec(&self, request: Value) -> Answer {
        self.send("POST", "/exec", request.to_string())
    }

    #[track_caller]
    pub(crate) fn exec(&self, request: Value) -> Value {
        self.ok("POST", "/exec", request.to_string()).json()
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub(crate) fn sh(&self, command: &str) -> String {
        let reply = self.exec(json!({"command": format!("set -e; {command}")}));
        assert_eq!(reply["exit_code"], 0, "{command}: {reply}");
        reply["stdout"].as_str().unwrap().into()
    }

    /// Uploads the files that `script` makes on the host.
    #[track_caller]
    pub(crate) fn upload(&self, query: &str, script: &str) {
        let site = &self.server.site;
        site.sh(&format!("rm -rf ~/up; mkdir ~/up; cd ~/up; {script}; tar -cf ../up.tar ."));
        self.ok("PUT", &format!("/files{query}"), std::fs::read(site.path("~/up.tar")).unwrap());
    }

    /// The paths in the diff, with spaces between them.
    #[track_caller]
    pub(crate) fn changed(&self, query: &str) -> String {
        let patch = self.ok("GET", &format!("/diff{query}"), "").body;
        let paths =
            patch.lines().filter_map(|line| line.strip_prefix("diff --git a/")?.split(' ').next());
        Vec::from_iter(paths).join(" ")
    }

    #[track_caller]
    pub(crate) fn snapshot(&self) -> String {
        self.ok("POST", "/snapshots", "").json()["id"].as_str().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn change(&self, change: Value) -> Value {
        self.ok("PATCH", "", change.to_string()).json()
    }

    /// The same sandbox, through another server.
    pub(crate) fn at<'b>(&self, server: &'b Server) -> Separate<'b> {
        Separate { server, id: self.id.clone() }
    }
}
