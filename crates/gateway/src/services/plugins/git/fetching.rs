//! Serves a fetch in version 2 of git's protocol, and copies from the remote only what the agent's git asks for.
//!
//! A request for the refs is answered from the remote's own list. For a request for objects, the host's git first
//! fetches those objects into a mirror, and `git upload-pack` there then answers the request.

use std::collections::HashMap;

use toolgate_protocol::git::object_id;
use toolgate_protocol::launcher::{MAX_CHUNK_SIZE, ToLauncher};

use super::super::link::Link;
use super::mirror::Mirror;
use crate::base::error::ToolError;

const CAPABILITIES: [&str; 4] =
    ["version 2", "ls-refs", "fetch=shallow filter", "object-format=sha1"];
/// The packet that ends a request or a reply.
const FLUSH: &[u8] = b"0000";
const MAX_REQUEST_SIZE: usize = 16 << 20;
/// The depth by which git asks for the whole history.
const UNSHALLOW: &str = "2147483647";

/// One request, whole, as it came.
struct Request {
    bytes: Vec<u8>,
    lines: Vec<String>,
}

/// One line of the remote's list.
#[derive(Default)]
struct Ref {
    name: Vec<u8>,
    id: String,
    attributes: Vec<u8>,
}

pub(super) async fn serve(mirror: &Mirror<'_>, link: &mut Link) -> Result<(), ToolError> {
    // The remote is asked first, so that a failure to reach it is reported as one.
    let refs = parse_refs(&mirror.run(&["ls-remote", "--symref", "--", &mirror.url], "").await?);
    // An empty line tells git that it is connected.
    send(link, b"\n".into(), CAPABILITIES.iter().map(|line| line.as_bytes().into())).await;
    let (mut unread, mut fetched, mut shallow) = (Vec::new(), Vec::new(), None);
    while let Some(request) = Request::read(link, &mut unread).await? {
        if request.values("command=").any(|command| command == "ls-refs") {
            let prefixes = Vec::from_iter(request.values("ref-prefix "));
            let is_wanted = |it: &&Ref| {
                prefixes.is_empty()
                    || prefixes.iter().any(|start| it.name.starts_with(start.as_bytes()))
            };
            let line = |it: &Ref| [it.id.as_bytes(), b" ", &it.name, &it.attributes].concat();
            send(link, Vec::new(), Vec::from_iter(refs.iter().filter(is_wanted).map(line))).await;
            continue;
        }
        if !request.values("command=").eq(["fetch"]) {
            return Err(ToolError::new("only ls-refs and fetch are served"));
        }
        // Git repeats its wants in each round of a negotiation.
        let wants = request.ids("want ");
        if wants != fetched {
            shallow = fetch(mirror, &request, &wants, &refs).await?;
            fetched = wants;
        }
        let source = shallow.as_ref().unwrap_or(mirror);
        let mut upload = source.git(&["upload-pack", "--stateless-rpc", "."]);
        source.pass_output(upload.env("GIT_PROTOCOL", "version=2"), &request.bytes, link).await?;
    }
    Ok(())
}

/// Gets `wants` from the remote. If the request is for a shallow history, returns a mirror that has just that.
async fn fetch<'a>(
    mirror: &Mirror<'a>,
    request: &Request,
    wants: &[String],
    refs: &[Ref],
) -> Result<Option<Mirror<'a>>, ToolError> {
    let has_all = ["rev-list", "--quiet", "--objects", "--stdin", "--not", "--all"];
    if mirror.succeeds(&has_all, &(wants.join("\n") + "\n")).await {
        return Ok(None);
    }
    // Each remote ref has one ref here, which keeps its objects. Its own name could clash with a deleted ref's.
    let names: HashMap<_, _> = refs.iter().map(|it| (&it.id, &it.name[..])).collect();
    let refspec = |id: &String| {
        format!(
            "+{id}:refs/toolgate/{:.32}",
            blake3::hash(names.get(id).unwrap_or(&id.as_bytes())).to_hex()
        )
    };
    let refspecs = Vec::from_iter(wants.iter().map(refspec));
    let tags =
        Vec::from_iter(request.values("include-tag").next().is_none().then_some("--no-tags"));

    let depth = request
        .values("deepen ")
        .chain(request.values("deepen-since "))
        .next()
        .filter(|depth| depth.parse::<u64>().is_ok());
    let limit = depth.map(|depth| {
        if request.values("deepen ").next().is_some() {
            format!("--depth={depth}")
        } else {
            format!("--shallow-since=@{depth} +0000")
        }
    });
    let boundary = request.ids("shallow ");
    let needs_all = depth == Some(UNSHALLOW)
        || request.values("deepen-relative").chain(request.values("deepen-not ")).next().is_some();
    if !needs_all && (limit.is_some() || !boundary.is_empty()) {
        let shallow = mirror.temporary()?;
        let fetching = async {
            if limit.is_none() {
                shallow
                    .fetch(
                        &["--depth=1", "--no-tags"],
                        &Vec::from_iter(boundary.iter().map(refspec)),
                    )
                    .await?;
            }
            shallow.fetch(&[&tags[..], &Vec::from_iter(limit.as_deref())].concat(), &refspecs).await
        };
        if fetching.await.is_ok() {
            return Ok(Some(shallow));
        }
    }
    // Some servers give out only the objects that their refs name.
    match mirror.fetch(&tags, &refspecs).await {
        Ok(()) => Ok(None),
        Err(_) => mirror.sync_from_remote().await.map(|()| None),
    }
}

/// Reads what `git ls-remote --symref` prints.
fn parse_refs(listed: &[u8]) -> Vec<Ref> {
    let (mut refs, mut target) = (Vec::<Ref>::new(), Vec::new());
    for line in listed.split(|&byte| byte == b'\n') {
        let Some((value, name)) =
            line.iter().position(|&byte| byte == b'\t').map(|tab| (&line[..tab], &line[tab + 1..]))
        else {
            continue;
        };
        match (value.strip_prefix(b"ref: "), refs.last_mut().filter(|_| name.ends_with(b"^{}"))) {
            (Some(branch), _) => target = [b" symref-target:", branch].concat(),
            (_, Some(tag)) => tag.attributes.extend([b" peeled:", value].concat()),
            _ => refs.extend(object_id(value).map(|id| Ref {
                name: name.into(),
                id,
                attributes: std::mem::take(&mut target),
            })),
        }
    }
    refs
}

/// Sends `start`, each line as a packet, and a flush.
async fn send(link: &Link, mut start: Vec<u8>, lines: impl IntoIterator<Item = Vec<u8>>) {
    for line in lines {
        start.extend([format!("{:04x}", line.len() + 5).as_bytes(), &line, b"\n"].concat());
    }
    start.extend(FLUSH);
    for chunk in start.chunks(MAX_CHUNK_SIZE) {
        link.send(ToLauncher::Stdout(chunk.to_vec().into())).await;
    }
}

impl Request {
    /// `None` once git has no more requests. `unread` holds the bytes that came after the last one.
    async fn read(link: &mut Link, unread: &mut Vec<u8>) -> Result<Option<Self>, ToolError> {
        let (mut lines, mut end, mut reserved) = (Vec::new(), 0, 0);
        loop {
            match next_packet(&unread[end..]).map_err(ToolError::new)? {
                Some(FLUSH) => {
                    let bytes = unread.drain(..end + FLUSH.len()).collect();
                    return Ok((end > 0).then_some(Self { bytes, lines }));
                }
                Some(packet) => {
                    lines.extend(
                        packet
                            .get(4..)
                            .filter(|line| !line.is_empty())
                            .map(|line| String::from_utf8_lossy(line).trim_end().to_owned()),
                    );
                    end += packet.len();
                }
                None if reserved > MAX_REQUEST_SIZE => {
                    return Err(ToolError::new(format!(
                        "git's request is over {} MiB",
                        MAX_REQUEST_SIZE >> 20
                    )));
                }
                None => {
                    let Some(bytes) = link.next_input().await else { return Ok(None) };
                    // Each line costs a string too.
                    link.reserve(4 * bytes.len()).map_err(ToolError::new)?;
                    reserved += bytes.len();
                    unread.extend(bytes);
                }
            }
        }
    }

    fn values(&self, key: &'static str) -> impl Iterator<Item = &str> {
        self.lines.iter().filter_map(move |line| line.strip_prefix(key))
    }

    fn ids(&self, key: &'static str) -> Vec<String> {
        self.values(key).filter_map(|id| object_id(id.as_bytes())).collect()
    }
}

/// The first packet, with the four digits of its size. `None` if it is not all there yet.
fn next_packet(bytes: &[u8]) -> Result<Option<&[u8]>, &'static str> {
    let Some(digits) = bytes.get(..4) else { return Ok(None) };
    let size =
        str::from_utf8(digits).ok().and_then(|digits| usize::from_str_radix(digits, 16).ok());
    // The sizes under four are marks.
    Ok(bytes.get(..size.ok_or("git's request is malformed")?.max(4)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), ..Default::default() })]

        #[test]
        fn a_packet_is_found_only_once_it_is_whole(line in "[ -~]{0,40}", rest in ".{0,8}", cut in 0..44usize) {
            let packet = format!("{:04x}{line}", line.len() + 4).into_bytes();
            let with_rest = [&packet, rest.as_bytes()].concat();
            prop_assert_eq!(next_packet(&with_rest), Ok(Some(&packet[..])));
            prop_assert_eq!(next_packet(&packet[..cut % packet.len()]), Ok(None));
        }
    }
}
