use serde_json::json;

use super::{bounds, capped};
use crate::chat::scripted::{Model, Part, call};
use crate::harness::{Site, stderr};
use crate::launch::{launch, succeed, with_own_client};

/// Returns what the step's `params` say of the model's `reply`.
fn step(site: &Site, reply: Vec<Part>) -> serde_json::Value {
    let site = with_own_client(site.clone(), "");
    succeed(launch(&site, &Model::with(vec![reply]), &[], "ask"));
    site.log(&["--tool=step"]).pop().unwrap()["params"].take()
}

bounds! {
    settings: "The settings that a launch copies in", "64 MiB, and 20,000 files", "the launch fails", |site| {
        let site = with_own_client(site.clone(), "files: {own: {}},");
        let errors = |set_up: &str| {
            site.sh(&format!("rm -rf ~/own; mkdir ~/own; cd ~/own; {set_up}"));
            stderr(&capped(&site, &["launch", "own", "--", "true"]).env("OWN_KEY", "dummy").output().unwrap())
        };
        assert_contains!(errors("truncate -s 63M large"), "0 files changed");
        assert_contains!(errors("truncate -s 65M large"), "over 64 MiB or 20000 files");
        assert_contains!(errors("seq 20001 | xargs touch"), "over 64 MiB or 20000 files");
    };
    requested: "Tool calls that one step lists", "128", "the rest are left out", |site| {
        let params = step(site, (0..129).map(|_| call("t", json!({}))).collect());
        assert_eq!(params["requested"].as_array().unwrap().len(), 128);
    };
    said: "The model's words in a step", "2 KiB", "cut", |site| {
        let words = "x".repeat(3 << 10).leak();
        assert_eq!(step(site, vec![Part::Say(words)])["said"].as_str().unwrap().len(), 2 << 10);
    };
    event: "One event in a model's reply to a launched client", "1 MiB", "passed on to the client, but left out of the step's `requested`", |site| {
        let long = Part::Say("x".repeat(4 << 20).leak());
        let params = step(site, vec![long, call("after", json!({}))]);
        assert_eq!((&params["said"], &params["requested"][0]["tool"]), (&json!(null), &json!("after")));
    };
}
