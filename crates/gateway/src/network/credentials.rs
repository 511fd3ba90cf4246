//! Placeholders become secrets on the way out, and secrets placeholders on the way back.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{HeaderMap, HeaderValue};

use super::rules::HostPattern;
use super::spec::SecretSpec;
use super::target::Target;
use crate::scrubber::Scrubber;

pub(super) struct Credential {
    pub(super) name: String,
    pub(super) placeholder: String,
    pub(super) hosts: Vec<HostPattern>,
    value: String,
}

pub(super) struct Credentials {
    pub(super) all: Vec<Credential>,
    scrubber: Scrubber,
}

impl Credentials {
    /// A name that comes again gains hosts; with another value, it starts afresh.
    pub(super) fn new(specs: &[SecretSpec]) -> Self {
        let mut all = Vec::<Credential>::new();
        for SecretSpec { name, value, mut hosts } in specs.iter().cloned() {
            let earlier = all.extract_if(.., |known| known.name == name);
            hosts.splice(..0, earlier.filter(|known| known.value == value).flat_map(|k| k.hosts));
            let placeholder = format!("toolgate_secret_{}", crate::keys::generate());
            all.push(Credential { name, placeholder, hosts, value });
        }
        let scrubber =
            Scrubber::new(all.iter().map(|known| (known.placeholder.clone(), known.value.clone())));
        Self { all, scrubber }
    }

    pub(super) fn towards(&self, target: &Target) -> impl Iterator<Item = &Credential> {
        self.all.iter().filter(|known| known.hosts.iter().any(|hosts| hosts.covers(target)))
    }

    /// Returns the names of those that were put in.
    pub(super) fn insert(&self, target: &Target, headers: &mut HeaderMap) -> Vec<&str> {
        let mut used = Vec::new();
        for credential in self.towards(target) {
            let mut is_used = false;
            for header in headers.values_mut() {
                if let Some(real) = header.to_str().ok().and_then(|text| credential.put_into(text))
                {
                    (*header, is_used) = (real, true);
                }
            }
            used.extend(is_used.then_some(&*credential.name));
        }
        used
    }

    pub(super) fn scrubber(&self) -> Scrubber {
        self.scrubber.clone()
    }

    pub(super) fn scrub(&self, headers: &mut HeaderMap) {
        for header in headers.values_mut() {
            let clean = self.scrubber().pass(header.as_bytes(), false);
            *header = HeaderValue::from_bytes(&clean).expect("a placeholder is plain ASCII");
        }
    }
}

impl Credential {
    fn put_into(&self, header: &str) -> Option<HeaderValue> {
        let swap = |text: &str| {
            text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, &self.value))
        };
        let in_basic_auth = || {
            let (scheme, pair) = header.split_once(' ')?;
            let pair = BASE64_STANDARD.decode(pair.trim()).ok()?;
            let real = BASE64_STANDARD.encode(swap(str::from_utf8(&pair).ok()?)?);
            scheme.eq_ignore_ascii_case("basic").then(|| format!("{scheme} {real}"))
        };
        HeaderValue::from_bytes(swap(header).or_else(in_basic_auth)?.as_bytes()).ok()
    }
}
