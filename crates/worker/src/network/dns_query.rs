//! Reads one DNS query, and writes its reply.

use std::net::Ipv4Addr;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, Question, RCODE, ResourceRecord, TYPE};

/// In seconds. A name's address never changes, but its ports can.
const TIME_TO_LIVE: u32 = 5;

pub(super) struct Query<'a> {
    id: u16,
    question: Question<'a>,
}

impl<'a> Query<'a> {
    /// `None` for a malformed query.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let packet =
            Packet::parse(bytes).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
        Some(Self { id: packet.id(), question: packet.questions.into_iter().next()? })
    }

    /// The name, if the query asks for its IPv4 address.
    pub(super) fn wanted_name(&self) -> Option<String> {
        self.wants_address().then(|| self.question.qname.to_string().to_ascii_lowercase())
    }

    /// With no `address`, a query for one is told that the name does not exist. Any other query gets an empty answer.
    pub(super) fn reply(self, address: Option<Ipv4Addr>) -> Option<Vec<u8>> {
        let mut reply = Packet::new_reply(self.id);
        reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
        if let Some(address) = address {
            let name = self.question.qname.clone();
            reply.answers.push(ResourceRecord::new(
                name,
                CLASS::IN,
                TIME_TO_LIVE,
                RData::A(address.into()),
            ));
        } else if self.wants_address() {
            *reply.rcode_mut() = RCODE::NameError;
        }
        reply.questions.push(self.question);
        reply.build_bytes_vec().ok()
    }

    fn wants_address(&self) -> bool {
        self.question.qtype == TYPE::A.into()
    }
}
