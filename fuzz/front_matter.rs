#![no_main]

#[path = "../crates/gateway/src/services/skills/front_matter.rs"]
mod front_matter;

use std::collections::BTreeMap;

fn check(text: &str) {
    let text = format!("---\n{text}\n---\n");
    if let Err((line, _)) = front_matter::parse::<BTreeMap<String, String>>(&text) {
        assert!((1..=text.lines().count()).contains(&line));
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| check(text));
