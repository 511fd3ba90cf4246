#![no_main]

#[path = "../crates/gateway/src/services/network/head.rs"]
mod head;

#[expect(dead_code, unreachable_pub)]
#[path = "../crates/gateway/src/model"]
mod model {
    pub(crate) mod network {
        pub(crate) mod rules;
        pub(crate) mod target;
    }
}

use model::network::{rules, target};

fn check(bytes: &[u8]) {
    match head::parse(bytes) {
        Ok(head::Head::Connect { target, size }) => {
            assert!(size <= bytes.len());
            assert_eq!(target::Target::parse(&target.to_string(), None).as_ref(), Some(&target));
            let is_covered = "*.a.b".parse::<rules::HostPattern>().unwrap().covers(&target);
            assert_eq!(
                is_covered,
                matches!(&target.host, target::Host::Name(name) if name.ends_with(".a.b"))
            );
        }
        Ok(head::Head::Other) => {
            let line = String::from_utf8_lossy(bytes);
            let Some(Ok(uri)) = line.split(' ').nth(1).map(str::parse::<hyper::Uri>) else {
                return;
            };
            let mut entry = rules::Entry::from("all".parse::<rules::HostPattern>().unwrap());
            entry.add_path("/a").unwrap();
            if entry.admits("GET", uri.path()) {
                let decoded = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
                let parts: Vec<_> = decoded.split('/').collect();
                assert!(parts.starts_with(&["", "a"]) && !parts.contains(&".."), "{uri}");
            }
        }
        _ => {}
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| check(bytes));
