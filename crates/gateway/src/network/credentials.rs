//! Placeholders become secrets on the way out, and secrets placeholders on the way back.

use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::header::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::rules::{HostPattern, Target};
use super::spec::SecretSpec;

const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) struct Credential {
    pub(super) name: String,
    pub(super) placeholder: String,
    pub(super) hosts: Vec<HostPattern>,
    value: String,
}

pub(super) struct Credentials {
    pub(super) all: Vec<Credential>,
    spellings: Arc<Spellings>,
}

/// Each way that a secret may come back, with its placeholder.
struct Spellings {
    finder: AhoCorasick,
    pairs: Vec<(String, String)>,
}

/// Takes secrets out of a stream, however it is cut.
pub(super) struct Scrubber {
    spellings: Arc<Spellings>,
    held: Vec<u8>,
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
        let pair = |known: &Credential| {
            spellings(&known.value)
                .map(|text| (text, known.placeholder.clone()))
                .collect::<Vec<_>>()
        };
        let pairs: Vec<_> = all.iter().flat_map(pair).collect();
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(pairs.iter().map(|(spelling, _)| spelling))
            .expect("secrets are too small to overflow it");
        Self { all, spellings: Arc::new(Spellings { finder, pairs }) }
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
        Scrubber { spellings: self.spellings.clone(), held: Vec::new() }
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

/// As it is, in JSON, in a URL, and inside base64 at each of the three offsets.
fn spellings(value: &str) -> impl Iterator<Item = String> {
    let json = serde_json::json!(value).to_string();
    let json = &json[1..json.len() - 1];
    let url = utf8_percent_encode(value, URL_RESERVED).to_string();
    let mut all = vec![value.into(), json.into(), json.replace('/', "\\/")];
    all.extend([url.replace("%2F", "/"), url.replace("%20", "+"), url]);
    for offset in 0..3_usize {
        let padded = [&[0; 2][..offset], value.as_bytes()].concat();
        // The digits at either end also depend on the neighbours.
        let own = (offset * 4).div_ceil(3)..padded.len() * 4 / 3;
        all.push(BASE64_STANDARD_NO_PAD.encode(&padded)[own.clone()].into());
        all.push(BASE64_URL_SAFE_NO_PAD.encode(&padded)[own].into());
    }
    all.sort();
    all.dedup();
    all.into_iter()
}

impl Scrubber {
    /// While `more_may_come`, it holds back an end that could be the start of a secret, and only
    /// that, so a stream of events is not delayed.
    pub(super) fn pass(&mut self, bytes: &[u8], more_may_come: bool) -> Vec<u8> {
        let (text, Spellings { finder, pairs }) = ([&self.held, bytes].concat(), &*self.spellings);
        let could_begin = |&start: &usize| {
            pairs.iter().any(|(spelling, _)| spelling.as_bytes().starts_with(&text[start..]))
        };
        let mut starts = text.len().saturating_sub(finder.max_pattern_len())..text.len();
        let safe = starts.find(could_begin).filter(|_| more_may_come).unwrap_or(text.len());

        let (mut clean, mut done) = (Vec::with_capacity(text.len()), 0);
        for found in finder.find_iter(&text).take_while(|found| found.start() < safe) {
            clean.extend(&text[done..found.start()]);
            clean.extend(pairs[found.pattern().as_usize()].1.as_bytes());
            done = found.end();
        }
        clean.extend(&text[done..safe.max(done)]);
        self.held = text[safe.max(done)..].into();
        clean
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn credentials(value: &str) -> Credentials {
        Credentials::new(&[SecretSpec::new("S", value, vec!["a".parse().unwrap()]).unwrap()])
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn a_stream_is_scrubbed_as_the_whole_would_be(text in "(xyxz|x|y|z){0,12}", size in 1..9usize) {
            let credentials = credentials("xyxz");
            let mut scrubber = credentials.scrubber();
            let mut clean: Vec<_> = text.as_bytes().chunks(size).flat_map(|c| scrubber.pass(c, true)).collect();
            clean.extend(scrubber.pass(&[], false));
            prop_assert_eq!(clean, text.replace("xyxz", &credentials.all[0].placeholder).into_bytes());
        }

        #[test]
        fn a_secret_is_found_anywhere_in_base64(before in ".{0,4}", value in "[!-~]{8,12}", after in ".{0,4}") {
            let encoded = BASE64_STANDARD.encode(format!("{before}{value}{after}"));
            let clean = credentials(&value).scrubber().pass(encoded.as_bytes(), false);
            prop_assert!(String::from_utf8(clean).unwrap().contains("toolgate_secret_"));
        }
    }
}
