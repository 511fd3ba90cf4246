//! Fuzzes the gateway's end of the pipe with arbitrary bytes from a worker. No input may cause a
//! panic, or leave a reader waiting.

#![no_main]

use std::io::Cursor;

use tokio::task::JoinSet;
use toolgate_protocol::call::{Event, Listing};
use toolgate_protocol::pipe::{Pipe, Side};
use toolgate_protocol::tracking::Report;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    runtime.block_on(async {
        let (pipe, mut incoming) =
            Pipe::start(Side::Gateway, Cursor::new(bytes.to_vec()), tokio::io::sink());
        let (mut call, mut tracking, mut readers) =
            (pipe.open().unwrap(), pipe.open().unwrap(), JoinSet::new());
        readers.spawn(async move {
            while let Ok(Some(_)) = call.receiver.receive::<Event<Listing>>().await {}
        });
        readers.spawn(async move {
            while let Ok(Some(_)) = tracking.receiver.receive::<Report>().await {}
        });
        while let Some(mut stream) = incoming.accept().await {
            readers.spawn(async move {
                while let Ok(Some(_)) = stream.receiver.receive::<String>().await {}
            });
        }
        // Every reader must hear that the pipe has ended.
        readers.join_all().await;
    });
});
