//! Tests of the multiplexer: two ends over an in-memory pipe, and one end against a hostile peer.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_bytes::ByteBuf;
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream, duplex, split};
use tokio::time::{Instant, timeout};

use super::frame::MAX_PAYLOAD;
use super::*;

fn end(side: Side, wire: DuplexStream) -> (Pipe, Incoming) {
    let (reader, writer) = split(wire);
    Pipe::start(side, BufReader::new(reader), writer)
}

fn connected() -> ((Pipe, Incoming), (Pipe, Incoming)) {
    let (left, right) = duplex(4096);
    (end(Side::Gateway, left), end(Side::Worker, right))
}

async fn echo(mut incoming: Incoming) {
    while let Some(mut stream) = incoming.accept().await {
        tokio::spawn(async move {
            while let Ok(Some(bytes)) = stream.receiver.receive::<ByteBuf>().await {
                stream.sender.send(&bytes).await.unwrap();
            }
        });
    }
}

async fn round_trip(pipe: &Pipe, size: usize) {
    let bytes: ByteBuf = (0..size).map(|n| n as u8).collect::<Vec<_>>().into();
    let mut stream = pipe.open().unwrap();
    stream.sender.send(&bytes).await.unwrap();
    assert!(stream.receiver.receive().await.unwrap() == Some(bytes));
}

#[tokio::test]
async fn both_ends_open_streams_and_send_more_than_a_window() {
    let ((gateway, to_gateway), (worker, to_worker)) = connected();
    tokio::spawn(echo(to_gateway));
    tokio::spawn(echo(to_worker));
    tokio::join!(round_trip(&gateway, 5 * WINDOW), round_trip(&worker, 3 * WINDOW + 1));
}

#[tokio::test]
async fn a_stalled_reader_holds_up_only_its_own_sender() {
    let ((gateway, _), (_worker, mut incoming)) = connected();
    let mut flooded = gateway.open().unwrap();
    let flood =
        tokio::spawn(async move { flooded.sender.send(&ByteBuf::from(vec![7; 2 * WINDOW])).await });
    let mut stalled = incoming.accept().await.unwrap();
    tokio::spawn(echo(incoming));

    round_trip(&gateway, 8 * WINDOW).await;
    assert!(!flood.is_finished());

    let bytes: ByteBuf = stalled.receiver.receive().await.unwrap().unwrap();
    assert_eq!(bytes.len(), 2 * WINDOW);
    flood.await.unwrap().unwrap();
}

#[tokio::test]
async fn dropping_a_stream_is_a_hangup_for_the_peer() {
    let ((gateway, _), (_worker, mut incoming)) = connected();
    let ours = gateway.open().unwrap();
    let mut theirs = incoming.accept().await.unwrap();
    theirs.sender.send(&1).await.unwrap();

    drop(ours);
    theirs.sender.hangup().await;
    assert_eq!(theirs.sender.send(&1).await.unwrap_err().kind(), io::ErrorKind::BrokenPipe);
    assert_eq!(theirs.receiver.receive::<u8>().await.unwrap(), None);
}

#[tokio::test]
async fn a_closed_pipe_fails_its_streams() {
    let ((gateway, _), (worker, _incoming)) = connected();
    let mut stream = gateway.open().unwrap();
    drop(worker);
    assert!(stream.receiver.receive::<u8>().await.is_err());
    assert!(!gateway.is_open());
}

#[tokio::test]
async fn streams_past_the_limit_are_refused_until_others_close() {
    let ((gateway, _), (_worker, incoming)) = connected();
    tokio::spawn(echo(incoming));
    let mut held: Vec<_> = (0..MAX_PEER_STREAMS).map(|_| gateway.open().unwrap()).collect();
    let mut extra = gateway.open().unwrap();
    assert_eq!(extra.receiver.receive::<u8>().await.unwrap(), None);

    let Stream { sender, mut receiver } = held.pop().unwrap();
    drop(sender);
    assert_eq!(receiver.receive::<u8>().await.unwrap(), None);
    round_trip(&gateway, 1).await;
}

#[tokio::test]
async fn an_oversized_message_is_refused_by_its_length_alone() {
    let (ours, mut raw) = duplex(4096);
    let (gateway, _) = end(Side::Gateway, ours);
    let mut stream = gateway.open().unwrap();
    let mut bytes = Vec::new();
    Frame::Data(4).encode(1, &mut bytes);
    bytes.extend(u32::MAX.to_le_bytes());
    raw.write_all(&bytes).await.unwrap();
    let error = stream.receiver.receive::<ByteBuf>().await.unwrap_err();
    assert!(error.to_string().contains("past the limit"), "{error}");
}

#[test]
fn a_peer_that_overruns_a_window_loses_the_pipe() {
    let mut state = State::new(Side::Gateway);
    let id = state.open().unwrap();
    let data = vec![0; MAX_PAYLOAD];
    for _ in 0..WINDOW / MAX_PAYLOAD {
        state.receive(id, Frame::Data(data.len()), &data).unwrap();
    }
    let error = state.receive(id, Frame::Data(1), &[0]).unwrap_err();
    assert_eq!(error.to_string(), "data past a stream's window");
}

#[test]
fn credit_from_a_peer_that_never_reads_does_not_grow_the_outbox() {
    let mut state = State::new(Side::Gateway);
    let id = state.open().unwrap();
    let context = Context::from_waker(Waker::noop());
    let mut queued = 0;
    while let Poll::Ready(size) = state.poll_send(id, &[0; 4096], &context) {
        let size = size.unwrap();
        state.receive(id, Frame::Credit(size), &[]).unwrap();
        queued += size;
        assert!(queued < 2 << 20);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_frames_are_taken_or_refused_and_never_overfill_a_stream(
        frames in prop::collection::vec((0u64..5, 0u8..6, 0u32..70_000), 0..60),
    ) {
        let mut state = State::new(Side::Gateway);
        let ours = state.open().unwrap();
        for (id, kind, number) in frames {
            let header = [&id.to_le_bytes()[..], &[kind], &number.to_le_bytes()].concat();
            if let Ok((id, frame)) = Frame::decode(header.clone().try_into().unwrap()) {
                let mut again = Vec::new();
                frame.encode(id, &mut again);
                prop_assert_eq!(&again[..9], &header[..9]);
                let _ = state.receive(id, frame, &vec![0; number as usize]);
            }
        }
        let mut inbox = Vec::new();
        let _ = state.poll_receive(ours, &mut inbox, &Context::from_waker(Waker::noop()));
        prop_assert!(inbox.len() <= WINDOW);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_tunnel_ends_within_a_minute_once_its_socket_has_closed_one_way() {
    let ((gateway, _), (_worker, _incoming)) = connected();
    let ((socket, mut server), start) = (duplex(4096), Instant::now());
    let mut splicing = pin!(Tunnel::from(gateway.open().unwrap()).splice(socket));
    timeout(Duration::from_secs(3601), &mut splicing).await.expect_err("both ways are open");

    server.shutdown().await.unwrap();
    assert_eq!(splicing.await.unwrap_err().kind(), std::io::ErrorKind::TimedOut);
    // The silence is checked each minute.
    assert_eq!(start.elapsed().as_secs(), 3660);
}
