//! Takes the secrets out of what a host sends back: an HTTP reply, a gRPC stream or a WebSocket.
//!
//! The last two frame their messages with lengths, which must stay true, and a message must not wait for the next.

use std::io;

use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::Response;
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::base::scrubber::Scrubber;

pub(super) type ReplyBody = UnsyncBoxBody<Bytes, io::Error>;

/// One byte that says whether the message is compressed, and four with its size.
const GRPC_PREFIX_SIZE: usize = 5;

/// The bits of a WebSocket frame's first byte. The reserved ones are how a server marks a compressed message.
const FINAL: u8 = 0x80;
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0F;
const MAX_CONTROL_SIZE: usize = 125;
/// A larger frame is passed on in fragments.
const MAX_FRAGMENT_SIZE: u64 = 256 << 10;

/// Scrubs one body.
struct BodyScrubber {
    scrubber: Scrubber,
    grpc: Option<GrpcPosition>,
}

#[derive(Default)]
struct GrpcPosition {
    prefix: Vec<u8>,
    /// How many bytes of the message are still to come.
    left: usize,
}

pub(super) fn unchanged(body: Incoming) -> ReplyBody {
    body.map_err(io::Error::other).boxed_unsync()
}

pub(super) fn reply(mut reply: Response<Incoming>, unused: Scrubber) -> Response<ReplyBody> {
    headers(reply.headers_mut(), &unused);
    if reply.body().is_end_stream() {
        return reply.map(unchanged);
    }
    let kind = reply.headers().get(CONTENT_TYPE).map_or(&b""[..], HeaderValue::as_bytes);
    let state = match kind.starts_with(b"application/grpc")
        && !kind.starts_with(b"application/grpc-web")
    {
        // A protobuf message has lengths inside too.
        true => {
            BodyScrubber { scrubber: unused.keeping_sizes(), grpc: Some(GrpcPosition::default()) }
        }
        false => BodyScrubber { scrubber: unused.clone(), grpc: None },
    };
    reply.map(|body| {
        let frames = stream::try_unfold((Some((body, state)), None), move |(open, trailers)| {
            let unused = unused.clone();
            async move {
                let Some((mut body, mut state)) = open else {
                    return Ok(trailers.map(|trailers| (Frame::trailers(trailers), (None, None))));
                };
                let frame = body.frame().await.transpose().map_err(io::Error::other)?;
                Ok(Some(match frame.map(Frame::into_data) {
                    Some(Ok(bytes)) => {
                        (Frame::data(state.pass(&bytes)?.into()), (Some((body, state)), None))
                    }
                    last => {
                        let mut trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                        trailers.iter_mut().for_each(|trailers| headers(trailers, &unused));
                        (Frame::data(state.scrubber.pass(&[], false).into()), (None, trailers))
                    }
                }))
            }
        });
        StreamBody::new(frames).boxed_unsync()
    })
}

fn headers(headers: &mut HeaderMap, unused: &Scrubber) {
    for header in headers.values_mut() {
        let clean = unused.clone().pass(header.as_bytes(), false);
        *header = HeaderValue::from_bytes(&clean).expect("a placeholder is plain ASCII");
    }
}

impl BodyScrubber {
    fn pass(&mut self, mut bytes: &[u8]) -> io::Result<Vec<u8>> {
        let Some(GrpcPosition { prefix, left }) = &mut self.grpc else {
            return Ok(self.scrubber.pass(bytes, true));
        };
        let mut clean = Vec::new();
        while !bytes.is_empty() {
            let wanted = if *left > 0 { *left } else { GRPC_PREFIX_SIZE - prefix.len() };
            let part = bytes.split_off(..wanted.min(bytes.len())).unwrap_or_default();
            if *left > 0 {
                *left -= part.len();
                clean.extend(self.scrubber.pass(part, *left > 0));
                continue;
            }
            prefix.extend(part);
            match prefix[..] {
                [0, a, b, c, d] => {
                    *left = u32::from_be_bytes([a, b, c, d]) as usize;
                    clean.append(prefix);
                }
                [1..=u8::MAX, ..] => {
                    return Err(io::Error::other(
                        "a compressed message cannot be checked for secrets",
                    ));
                }
                _ => {}
            }
        }
        Ok(clean)
    }
}

/// Copies a server's WebSocket frames, until the server closes the connection.
pub(super) async fn websocket(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    unused: Scrubber,
) -> io::Result<()> {
    let mut scrubber = unused.clone();
    while let Ok(first) = from.read_u8().await {
        let mut left = match from.read_u8().await? {
            size @ ..=125 if first & RESERVED == 0 => size.into(),
            126 if first & (RESERVED | CONTROL) == 0 => from.read_u16().await?.into(),
            127 if first & (RESERVED | CONTROL) == 0 => from.read_u64().await?,
            _ => {
                return Err(io::Error::other(
                    "a masked or compressed frame cannot be checked for secrets",
                ));
            }
        };
        let mut opcode = first & OPCODE;
        loop {
            let mut payload = vec![0; left.min(MAX_FRAGMENT_SIZE) as usize];
            left -= from.read_exact(&mut payload).await? as u64;
            let is_final = left == 0 && first & FINAL != 0;
            // A control frame can come between the fragments of a message.
            let clean = match first & CONTROL {
                0 => scrubber.pass(&payload, !is_final),
                _ => unused
                    .clone()
                    .pass(&payload, false)
                    .into_iter()
                    .take(MAX_CONTROL_SIZE)
                    .collect(),
            };
            to.write_all(&frame(
                std::mem::take(&mut opcode) | if is_final { FINAL } else { 0 },
                &clean,
            ))
            .await?;
            to.flush().await?;
            if left == 0 {
                break;
            }
        }
    }
    to.shutdown().await
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let size = match payload.len() {
        size @ ..=125 => vec![size as u8],
        size @ ..=0xFFFF => [&[126][..], &(size as u16).to_be_bytes()].concat(),
        size => [&[127][..], &(size as u64).to_be_bytes()].concat(),
    };
    [&[first], &size[..], payload].concat()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn scrubber() -> Scrubber {
        Scrubber::new([("<gone>".into(), "xyxz".into())])
    }

    fn through_websocket(frames: &[u8]) -> io::Result<Vec<u8>> {
        let mut clean = Vec::new();
        websocket(frames, &mut clean, scrubber()).now_or_never().unwrap().map(|()| clean)
    }

    #[test]
    fn a_compressed_message_is_refused() {
        assert_eq!(through_websocket(&frame(FINAL | 1, b"a")).unwrap(), frame(FINAL | 1, b"a"));
        assert!(through_websocket(&frame(FINAL | 0x40 | 1, b"a")).is_err());
        let mut grpc = BodyScrubber { scrubber: scrubber(), grpc: Some(GrpcPosition::default()) };
        assert_eq!(grpc.pass(&[0, 0, 0, 0, 1, 7]).unwrap(), [0, 0, 0, 0, 1, 7]);
        assert!(grpc.pass(&[1, 0, 0, 0, 1, 7]).is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), ..Default::default() })]

        #[test]
        fn a_websocket_message_is_scrubbed_however_it_is_fragmented(text in "(xyxz|x|y|z| ){1,12}", size in 1..9usize) {
            let ping = frame(FINAL | 9, b"ping");
            let fragments = text.as_bytes().chunks(size).enumerate().flat_map(|(index, part)| [frame(u8::from(index == 0), part), ping.clone()]);
            let clean = through_websocket(&fragments.chain([frame(FINAL, b"")]).collect::<Vec<_>>().concat()).unwrap();
            let (mut rest, mut message) = (&clean[..], Vec::<u8>::new());
            while let [first, size, tail @ ..] = rest {
                let (payload, next) = tail.split_at(usize::from(*size));
                message.extend(if first & CONTROL == 0 { payload } else { &[] });
                rest = next;
            }
            prop_assert_eq!(message, text.replace("xyxz", "<gone>").into_bytes());
        }

        #[test]
        fn grpc_messages_keep_their_sizes_and_never_wait(texts in prop::collection::vec("(xyxz|x|y|z){0,6}", 1..4), size in 1..9usize) {
            let message = |text: &str| [&[0, 0, 0, 0, text.len() as u8], text.as_bytes()].concat();
            let mut grpc = BodyScrubber { scrubber: scrubber().keeping_sizes(), grpc: Some(GrpcPosition::default()) };
            for text in texts {
                let clean: Vec<_> = message(&text).chunks(size).flat_map(|part| grpc.pass(part).unwrap()).collect();
                prop_assert_eq!(clean, message(&text.replace("xyxz", "****")));
            }
        }
    }
}
