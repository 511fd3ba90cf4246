//! Builds netlink requests, sends them to the kernel, and checks its acknowledgements.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_SIZE: usize = 16;
const CREATE: i32 = libc::NLM_F_ACK | libc::NLM_F_CREATE;

pub(crate) struct Socket(OwnedFd);

/// A request that creates something, and that the kernel acknowledges.
pub(crate) fn create(kind: i32, parts: &[&[u8]]) -> Vec<u8> {
    request(kind, CREATE, parts)
}

pub(crate) fn request(kind: i32, flags: i32, parts: &[&[u8]]) -> Vec<u8> {
    let (body, flags) = (parts.concat(), (libc::NLM_F_REQUEST | flags) as u16);
    let size = (HEADER_SIZE + body.len()) as u32;
    // The zeros are the sequence number and the sender.
    [&size.to_ne_bytes()[..], &(kind as u16).to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body]
        .concat()
}

pub(crate) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let size = 4 + value.len();
    let mut bytes = [&(size as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(size.next_multiple_of(4), 0);
    bytes
}

pub(crate) fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}

impl Socket {
    /// `None` stands for the routing protocol.
    pub(crate) fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        Ok(Self(net::socket_with(
            AddressFamily::NETLINK,
            SocketType::RAW,
            SocketFlags::CLOEXEC,
            protocol,
        )?))
    }

    /// The start of the body of the kernel's one reply. `None` if that is an error.
    pub(crate) fn ask(&self, request: &[u8]) -> Option<Vec<u8>> {
        let mut reply = [0; 128];
        net::send(&self.0, request, SendFlags::empty()).ok()?;
        let (size, _) = net::recv(&self.0, &mut reply, RecvFlags::DONTWAIT).ok()?;
        let is_error = reply[4..6] == (libc::NLMSG_ERROR as u16).to_ne_bytes();
        reply.get(HEADER_SIZE..size).filter(|_| !is_error).map(Into::into)
    }

    /// Fails with the first error that the kernel reports. The kernel has answered by the time that `send` returns.
    pub(crate) fn perform(&self, requests: &[Vec<u8>]) -> io::Result<()> {
        net::send(&self.0, &requests.concat(), SendFlags::empty())?;
        let (mut reply, mut outcome) = ([0; HEADER_SIZE + 4], Ok(()));
        while net::recv(&self.0, &mut reply, RecvFlags::DONTWAIT).is_ok() {
            let [.., a, b, c, d] = reply;
            if let code @ ..0 = i32::from_ne_bytes([a, b, c, d]) {
                outcome = outcome.and(Err(io::Error::from_raw_os_error(-code)));
            }
        }
        outcome
    }
}
