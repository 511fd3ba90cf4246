//! Classifies IP addresses, from public to link-local. The more sensitive an address is, the more
//! exactly the allow list must name it.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

/// In order of sensitivity. An entry that may reach one class may also reach the classes before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub(crate) enum AddressClass {
    #[strum(to_string = "public")]
    Public,
    #[strum(to_string = "private")]
    Private,
    #[strum(to_string = "this machine's own")]
    Local,
    /// Includes the metadata services from which clouds serve credentials.
    #[strum(to_string = "link-local")]
    LinkLocal,
}

impl AddressClass {
    pub(crate) fn of(address: IpAddr) -> Self {
        // Binding succeeds only for one of this machine's own addresses. Nothing is sent.
        match Self::by_range(address) {
            Self::Public | Self::Private if UdpSocket::bind((address, 0)).is_ok() => Self::Local,
            other => other,
        }
    }

    fn by_range(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => match address.octets() {
                [0 | 127, ..] => Self::Local,
                [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] => Self::LinkLocal,
                [10 | 224.., ..] | [100, 64..128, ..] | [172, 16..32, ..] | [192, 168, ..] => {
                    Self::Private
                }
                [192, 0, 0, _] | [198, 18 | 19, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => {
                let inside = |high: u16, low: u16| {
                    Self::by_range(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
                };
                match address.segments() {
                    [0, 0, 0, 0, 0, 0, 0, 0 | 1] => Self::Local,
                    [0xfe80..0xfec0, ..] | [0xfd00, 0xec2, ..] => Self::LinkLocal,
                    // NAT64 and 6to4 carry an IPv4 address.
                    [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                        inside(high, low)
                    }
                    [0x2000..0x4000, ..] => Self::Public,
                    _ => Self::Private,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_near_address_is_near() {
        for (class, addresses) in [
            (AddressClass::Public, "203.0.113.1 172.32.0.1 2001:db8::1 64:ff9b::cb00:7101"),
            (
                AddressClass::Private,
                "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 fd12::1 2002:a00:1::",
            ),
            (AddressClass::Local, "127.9.9.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1"),
            (AddressClass::LinkLocal, "169.254.0.1 fe80::1 ::ffff:169.254.0.1 64:ff9b::a9fe:1"),
        ] {
            for address in addresses.split(' ') {
                assert_eq!(AddressClass::by_range(address.parse().unwrap()), class, "{address}");
            }
        }
    }
}
