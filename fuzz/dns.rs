#![no_main]

#[path = "../crates/worker/src/network/dns_query.rs"]
mod dns_query;

use std::net::Ipv4Addr;

fn check(bytes: &[u8]) {
    let Some(query) = dns_query::Query::parse(bytes) else { return };
    let address =
        query.wanted_name().filter(|name| name.len() % 2 == 0).map(|_| Ipv4Addr::LOCALHOST);
    let Some(reply) = query.reply(address) else { return };
    assert_eq!(reply[..2], bytes[..2]);
    let reply = simple_dns::Packet::parse(&reply).expect("a reply is well formed");
    assert_eq!(reply.answers.len(), usize::from(address.is_some()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));
