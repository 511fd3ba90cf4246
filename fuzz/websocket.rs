#![no_main]

#[expect(dead_code)]
#[path = "../crates/gateway/src/services/network/scrubbing.rs"]
mod scrubbing;

#[expect(dead_code, unreachable_pub)]
#[path = "../crates/gateway/src/base"]
mod base {
    pub(crate) mod scrubber;
    pub(crate) mod secrets;
}

use std::sync::LazyLock;

use base::scrubber::Scrubber;
use futures_util::FutureExt;

const SECRET: &str = "xyxz";
static SCRUBBER: LazyLock<Scrubber> =
    LazyLock::new(|| Scrubber::new([("<gone>".into(), SECRET.into())]));

fn check(frames: &[u8]) {
    let mut clean = Vec::new();
    let _ = scrubbing::websocket(frames, &mut clean, SCRUBBER.clone())
        .now_or_never()
        .expect("memory never waits");
    let mut rest = &clean[..];
    while let [_, size, tail @ ..] = rest {
        let (size, tail) = match size {
            126 => (u16::from_be_bytes([tail[0], tail[1]]).into(), &tail[2..]),
            127 => (usize::from_be_bytes(*tail.first_chunk().unwrap()), &tail[8..]),
            _ => (usize::from(*size), tail),
        };
        assert!(memchr::memmem::find(&tail[..size], SECRET.as_bytes()).is_none());
        rest = &tail[size..];
    }
}

libfuzzer_sys::fuzz_target!(|frames: &[u8]| check(frames));
