//! Asks the kernel for one TCP socket, by its two ends.
//!
//! `/proc/net/tcp` has the same facts, but reading it walks a table that is sized for the whole machine, and takes
//! over a millisecond.

use std::net::{IpAddr, SocketAddr};

use rustix::net::netlink::SOCK_DIAG;

use crate::netlink::{self, Socket};

/// These are from `linux/sock_diag.h` and `linux/inet_diag.h`.
const SOCK_DIAG_BY_FAMILY: i32 = 20;
const ANY_STATE: [u8; 4] = [0xFF; 4];
const ANY_COOKIE: [u8; 8] = [0xFF; 8];
const INODE_OFFSET: usize = 68;

/// The inode of the socket at `from` that is connected to `to`. `None` also on a kernel that cannot tell.
pub fn inode_of(from: SocketAddr, to: SocketAddr) -> Option<u32> {
    let address = |end: SocketAddr| match end.ip() {
        IpAddr::V4(address) => [&address.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(address) => address.octets().into(),
    };
    let family = if from.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let (kind, any_interface) = ([family as u8, libc::IPPROTO_TCP as u8, 0, 0], [0; 4]);
    let ports = [from.port(), to.port()].map(u16::to_be_bytes).concat();
    let request = netlink::request(
        SOCK_DIAG_BY_FAMILY,
        0,
        &[&kind, &ANY_STATE, &ports, &address(from), &address(to), &any_interface, &ANY_COOKIE],
    );
    let reply = Socket::open(Some(SOCK_DIAG)).ok()?.ask(&request)?;
    Some(u32::from_ne_bytes(*reply.get(INODE_OFFSET..)?.first_chunk()?)).filter(|&inode| inode != 0)
}
