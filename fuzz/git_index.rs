#![no_main]

#[allow(dead_code)]
#[path = "../crates/gateway/src/hostfs/git/index.rs"]
mod index;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    index::Index::parse(bytes).paths().for_each(|path| assert!(path.is_relative()));
    index::same_staging(bytes, &bytes[..bytes.len() / 2]);
});
