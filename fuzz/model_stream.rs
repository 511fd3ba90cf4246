#![no_main]

#[path = "../crates/gateway/src/services/network/turns.rs"]
mod turns;

#[expect(dead_code)]
#[path = "../crates/gateway/src/model"]
mod model {
    pub(crate) mod step;
}

fn read(bytes: &[u8], is_stream: bool, chunk_size: usize) -> (String, usize, bool) {
    let mut reader = turns::TurnReader::new(is_stream);
    bytes.chunks(chunk_size).for_each(|chunk| reader.read(chunk));
    let turn = reader.take();
    (turn.said, turn.requested.len(), reader.has_ended)
}

fn check(bytes: &[u8]) {
    for is_stream in [false, true] {
        assert_eq!(read(bytes, is_stream, 3), read(bytes, is_stream, usize::MAX));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));
