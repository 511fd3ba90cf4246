//! Parses the head of the first request on a connection to the proxy.

use crate::model::network::target::Target;

const MAX_SIZE: usize = 64 << 10;
const MAX_HEADERS: usize = 100;

pub(super) enum Head {
    Partial,
    Connect {
        target: Target,
        size: usize,
    },
    /// Any other request. It is validated here only because hyper would reject a bad one without saying
    /// why.
    Other,
}

pub(super) fn parse(bytes: &[u8]) -> Result<Head, String> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let parsed = request.parse(&bytes[..bytes.len().min(MAX_SIZE)]);
    let place = request.path.unwrap_or_default();
    match parsed.map_err(|cause| format!("{cause}. This is a plain HTTP proxy"))? {
        httparse::Status::Complete(size) if request.method == Some("CONNECT") => {
            Ok(Head::Connect {
                target: Target::parse(place, None).ok_or("CONNECT takes HOST:PORT")?,
                size,
            })
        }
        httparse::Status::Complete(_) => {
            place.parse::<hyper::Uri>().map(|_| Head::Other).map_err(|cause| cause.to_string())
        }
        httparse::Status::Partial if bytes.len() >= MAX_SIZE => {
            Err(format!("its head is over {} KiB", MAX_SIZE >> 10))
        }
        httparse::Status::Partial => Ok(Head::Partial),
    }
}
