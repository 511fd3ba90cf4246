//! Sends every TCP connection that is not for the sandbox's loopback to one of the worker's ports.
//!
//! A default route makes any address reachable, and an nftables rule rewrites the destination. The kernel
//! remembers the first destination, and the worker reads it back. In nft's own words, the rule is
//! `meta l4proto tcp ip daddr != 127.0.0.0/8 redirect to :PORT`, in a `nat` chain on the `output` hook.
//!
//! The namespace has no interface but the loopback, so no packet can leave it either way. The numbers of the
//! attributes are those of `linux/netfilter/nf_tables.h`.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::net::netlink::NETFILTER;

use crate::netlink::{self, Socket, attribute, nested};

const NAME: &[u8] = b"toolgate\0";
const LOOPBACK_INDEX: u32 = 1;
const REGISTER: i32 = libc::NFT_REG_1;

/// Closing the socket would make the kernel wait for a grace period, so it stays open.
pub(crate) struct Redirector(Socket);

impl Redirector {
    pub(crate) fn new() -> io::Result<Self> {
        Socket::open(Some(NETFILTER)).map(Self)
    }

    /// Redirects the connections of one address family. `to` is on that family's loopback.
    pub(crate) fn redirect(&self, to: SocketAddr) -> io::Result<()> {
        // The route comes last, since without the rule it would deliver connections to the sandbox's own servers.
        self.0.perform(&batch(to))?;
        Socket::open(None)?.perform(&[default_route(to.ip()), second_address(to.ip())])
    }
}

/// With no address but the loopback's, glibc takes a family for unusable, and looks up no name for it.
fn second_address(loopback: IpAddr) -> Vec<u8> {
    let (family, address) = match loopback {
        IpAddr::V4(_) => (libc::AF_INET, Ipv4Addr::new(127, 0, 0, 2).octets().to_vec()),
        IpAddr::V6(_) => {
            (libc::AF_INET6, Ipv6Addr::new(0x100, 0, 0, 0, 0, 0, 0, 1).octets().to_vec())
        }
    };
    let header = [family as u8, 8 * address.len() as u8, 0, libc::RT_SCOPE_HOST];
    netlink::create(
        libc::RTM_NEWADDR.into(),
        &[&header, &LOOPBACK_INDEX.to_ne_bytes(), &attribute(libc::IFA_LOCAL, &address)],
    )
}

fn default_route(source: IpAddr) -> Vec<u8> {
    let (family, kind, source) = match source {
        IpAddr::V4(source) => (libc::AF_INET, libc::RTN_UNICAST, source.octets().to_vec()),
        // IPv6 takes any other route through the loopback for a refusal.
        IpAddr::V6(source) => (libc::AF_INET6, libc::RTN_LOCAL, source.octets().to_vec()),
    };
    let route = [
        family as u8,
        0,
        0,
        0,
        libc::RT_TABLE_MAIN,
        libc::RTPROT_BOOT,
        libc::RT_SCOPE_LINK,
        kind,
        0,
        0,
        0,
        0,
    ];
    let interface = attribute(libc::RTA_OIF, &LOOPBACK_INDEX.to_ne_bytes());
    netlink::create(
        libc::RTM_NEWROUTE.into(),
        &[&route, &interface, &attribute(libc::RTA_PREFSRC, &source)],
    )
}

fn batch(to: SocketAddr) -> [Vec<u8>; 5] {
    // Where a packet's header has its destination, and how a loopback address starts.
    let (family, offset, loopback) = match to.ip() {
        IpAddr::V4(_) => (libc::NFPROTO_IPV4, 16, vec![127]),
        IpAddr::V6(own) => (libc::NFPROTO_IPV6, 24, own.octets().to_vec()),
    };
    let create = |kind: i32, attributes: &[Vec<u8>]| {
        netlink::create(
            libc::NFNL_SUBSYS_NFTABLES << 8 | kind,
            &[&[family as u8, 0, 0, 0], &attributes.concat()],
        )
    };
    let mark = |kind| netlink::request(kind, 0, &[&[0, 0, 0, libc::NFNL_SUBSYS_NFTABLES as u8]]);
    let hook = nested(4, &[number(1, libc::NF_INET_LOCAL_OUT), number(2, libc::NF_IP_PRI_NAT_DST)]);
    let header = [
        number(1, REGISTER),
        number(2, libc::NFT_PAYLOAD_NETWORK_HEADER),
        number(3, offset),
        number(4, loopback.len() as i32),
    ];
    let rule = [
        expression("meta", &[number(1, REGISTER), number(2, libc::NFT_META_L4PROTO)]),
        compare(libc::NFT_CMP_EQ, &[libc::IPPROTO_TCP as u8]),
        expression("payload", &header),
        compare(libc::NFT_CMP_NEQ, &loopback),
        expression("immediate", &[number(1, REGISTER), data(2, &to.port().to_be_bytes())]),
        expression("redir", &[number(1, REGISTER)]),
    ];
    [
        mark(libc::NFNL_MSG_BATCH_BEGIN),
        create(libc::NFT_MSG_NEWTABLE, &[attribute(1, NAME)]),
        create(
            libc::NFT_MSG_NEWCHAIN,
            &[attribute(1, NAME), attribute(3, NAME), hook, attribute(7, b"nat\0")],
        ),
        create(libc::NFT_MSG_NEWRULE, &[attribute(1, NAME), attribute(2, NAME), nested(4, &rule)]),
        mark(libc::NFNL_MSG_BATCH_END),
    ]
}

fn expression(name: &str, attributes: &[Vec<u8>]) -> Vec<u8> {
    nested(1, &[attribute(1, format!("{name}\0").as_bytes()), nested(2, attributes)])
}

fn compare(operator: i32, value: &[u8]) -> Vec<u8> {
    expression("cmp", &[number(1, REGISTER), number(2, operator), data(3, value)])
}

fn number(kind: u16, value: i32) -> Vec<u8> {
    attribute(kind, &value.to_be_bytes())
}

fn data(kind: u16, value: &[u8]) -> Vec<u8> {
    nested(kind, &[attribute(1, value)])
}
