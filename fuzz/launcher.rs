#![no_main]

#[path = "../crates/gateway/src/model/plugin/words.rs"]
mod words;

use toolgate_protocol::launcher::{FromLauncher, Invocation, MAX_MESSAGE_SIZE};
use toolgate_protocol::message::read_within;
use words::Match;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (runtime, mut socket) =
        (tokio::runtime::Builder::new_current_thread().build().unwrap(), bytes);
    let Ok(Invocation { args, .. }) = runtime.block_on(read_within(&mut socket, MAX_MESSAGE_SIZE))
    else {
        return;
    };
    while runtime.block_on(read_within::<FromLauncher>(&mut socket, MAX_MESSAGE_SIZE)).is_ok() {}

    let args: Vec<String> = args.iter().map(|arg| arg.to_string_lossy().into()).collect();
    let options = [("-C".into(), 1), ("--git-dir".into(), 1), ("-p".into(), 0)].into();
    if let Some(verb) = words::verb(&args, &options) {
        assert_eq!(
            words::compare(&["push".into()], &args, &options) == Match::Yes,
            verb == "push",
            "{args:?}"
        );
    }
});
