//! The allow list. Each [`Entry`] has a [`HostPattern`] for hosts and ports, and may also limit HTTP
//! methods and paths. [`deciding`] picks the entries that apply to a connection.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use percent_encoding::percent_decode_str;
use url::Url;

use super::target::{Host, Target, split_port};

/// `HOST[:PORT]`, `*.DOMAIN[:PORT]` or `all`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    hosts: Hosts,
    /// Any, if `None`.
    pub(crate) port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Hosts {
    All,
    /// The subdomains of a domain, which is stored with a leading dot.
    Below(String),
    One(Host),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub(crate) pattern: HostPattern,
    /// An empty list allows any method. The same holds for `paths`.
    methods: Vec<String>,
    paths: Vec<GlobMatcher>,
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (host, port) = split_port(text.trim())?;
            let hosts = match (host, host.strip_prefix("*.").and_then(Host::parse)) {
                ("all" | "*", _) => Hosts::All,
                (_, Some(Host::Name(domain))) => Hosts::Below(format!(".{domain}")),
                _ => Hosts::One(Host::parse(host)?),
            };
            Some(Self { hosts, port })
        };
        parse().ok_or_else(|| {
            "expected a host with no scheme or path, such as pypi.org, *.example.com:443, \
             127.0.0.1:5432 or [::1]; or all"
                .into()
        })
    }
}

impl HostPattern {
    /// The URL's host, on its port alone.
    pub(crate) fn of_url(url: &Url) -> Option<Self> {
        format!("{}:{}", Host::parse(url.host_str()?)?, url.port_or_known_default()?).parse().ok()
    }

    pub(crate) fn covers(&self, target: &Target) -> bool {
        self.covers_host(&target.host) && self.port.is_none_or(|port| port == target.port)
    }

    pub(crate) fn covers_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::All, _) => true,
            (Hosts::Below(domain), Host::Name(name)) => name.ends_with(domain),
            (Hosts::Below(_), Host::Address(_)) => false,
            (Hosts::One(own), _) => own == host,
        }
    }

    pub(crate) fn has_hosts_of(&self, other: &Self) -> bool {
        self.hosts == other.hosts
    }

    pub(crate) fn includes_hosts_of(&self, other: &Self) -> bool {
        match &other.hosts {
            Hosts::One(host) => self.covers_host(host),
            Hosts::Below(domain) => self.covers_host(&Host::Name(domain.clone())),
            Hosts::All => self.is_all(),
        }
    }

    pub(crate) fn shares_a_port_with(&self, other: &Self) -> bool {
        self.port.zip(other.port).is_none_or(|(own, other)| own == other)
    }

    pub(crate) fn exact(&self) -> Option<&Host> {
        if let Hosts::One(host) = &self.hosts { Some(host) } else { None }
    }

    pub(crate) fn is_all(&self) -> bool {
        self.hosts == Hosts::All
    }

    /// If this pattern names an unprivileged port of the host's loopback, returns the address at which
    /// the worker listens for it, and the target to forward to.
    pub(crate) fn forward(&self) -> Option<(SocketAddr, Target)> {
        let (host, port) = (self.exact()?.clone(), self.port.filter(|&port| port >= 1024)?);
        // Several `*.localhost` names may share a port, and only the proxy can tell them apart.
        if host.is_below_localhost() {
            return None;
        }
        Some((SocketAddr::new(host.loopback()?, port), Target { host, port }))
    }

    fn specificity(&self) -> (usize, bool) {
        let hosts = match &self.hosts {
            Hosts::All => 0,
            Hosts::Below(domain) => domain.len(),
            Hosts::One(_) => usize::MAX,
        };
        (hosts, self.port.is_some())
    }
}

impl From<HostPattern> for Entry {
    fn from(pattern: HostPattern) -> Self {
        Self { pattern, methods: Vec::new(), paths: Vec::new() }
    }
}

impl Entry {
    pub(crate) fn add_method(&mut self, method: &str) -> Result<(), String> {
        if method.is_empty() || !method.chars().all(|c| c.is_ascii_alphabetic() || c == '-') {
            return Err("expected an HTTP method, such as GET".into());
        }
        self.methods.push(method.to_ascii_uppercase());
        Ok(())
    }

    pub(crate) fn add_path(&mut self, path: &str) -> Result<(), String> {
        if !path.starts_with('/') || path.contains('?') {
            return Err("expected a path that starts with /, and has no query".into());
        }
        if path.contains('{') && !path.contains(',') {
            return Err("write * for a part that may be anything".into());
        }
        let path = with_slashes_kept(path.trim_end_matches('/'));
        let glob = GlobBuilder::new(&path).literal_separator(true).build();
        self.paths.push(glob.map_err(|cause| cause.kind().to_string())?.compile_matcher());
        Ok(())
    }

    pub(crate) fn is_limited(&self) -> bool {
        !self.methods.is_empty() || !self.paths.is_empty()
    }

    pub(crate) fn admits(&self, method: &str, path: &str) -> bool {
        // A server may decode the path before it resolves `..`. Windows servers also read `\` as `/`,
        // and Java servers drop what follows `;` in a segment.
        let decoded = percent_decode_str(path).decode_utf8_lossy();
        let twice = percent_decode_str(&decoded).decode_utf8_lossy();
        let is_parent_dir =
            |part: &str| part.split([';', '\0']).next().map(str::trim) == Some("..");
        let (has_parent_dir, kept) =
            (twice.split(['/', '\\']).any(is_parent_dir), with_slashes_kept(path));
        let is_beneath = |glob: &GlobMatcher, path: &str| {
            let folders = path.match_indices('/').map(|(end, _)| &path[..end]);
            folders.chain([path]).any(|start| glob.is_match(start))
        };
        // Servers differ on whether `%2F` separates segments. So both readings must match, unless the
        // user's own glob contains `%2F`.
        let has_path = |glob: &GlobMatcher| {
            let has_encoded_slash = glob.glob().glob().contains("%2F");
            !has_parent_dir
                && is_beneath(glob, &kept)
                && (has_encoded_slash || is_beneath(glob, &decoded))
        };
        (self.methods.is_empty() || self.methods.iter().any(|own| own == method))
            && (self.paths.is_empty() || self.paths.iter().any(has_path))
    }
}

/// Percent-decodes `path`, but keeps `%2F`, so that the segments stay the same.
fn with_slashes_kept(path: &str) -> String {
    let decode = |segment| percent_decode_str(segment).decode_utf8_lossy().replace('/', "%2F");
    path.split('/').map(decode).collect::<Vec<_>>().join("/")
}

/// The entries that match `target` most narrowly. Only these count, so that `all` does not cancel a
/// limit on one host.
pub(crate) fn most_specific<'a>(entries: &'a [Entry], target: &Target) -> Vec<&'a Entry> {
    let covering = || entries.iter().filter(|entry| entry.pattern.covers(target));
    let narrowest = covering().map(|entry| entry.pattern.specificity()).max();
    covering().filter(|entry| Some(entry.pattern.specificity()) == narrowest).collect()
}

impl Display for HostPattern {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.hosts {
            Hosts::All => write!(out, "all")?,
            Hosts::Below(domain) => write!(out, "*{domain}")?,
            Hosts::One(host) => write!(out, "{host}")?,
        }
        self.port.iter().try_for_each(|port| write!(out, ":{port}"))
    }
}

impl Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let paths = self.paths.iter().map(|path| format!("{}/", path.glob()));
        let limits: Vec<_> = self.methods.iter().cloned().chain(paths).collect();
        write!(out, "{}", self.pattern)?;
        if self.is_limited() { write!(out, " ({})", limits.join(" ")) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_pattern_covers_its_hosts_and_no_look_alike() {
        let covers = |pattern: &str, target| {
            let target = Target::parse(target, None);
            target.is_some_and(|target| pattern.parse::<HostPattern>().unwrap().covers(&target))
        };
        assert!(
            covers("*.Example.com", "a.b.example.COM.:8")
                && covers("10.0.0.1:5", "[::ffff:10.0.0.1]:5")
        );
        for other in
            ["example.com:1", "badexample.com:1", "a.example.com.evil:1", "evil/.example.com:1"]
        {
            assert!(!covers("*.example.com", other), "{other}");
        }
        for odd in ["2130706433:1", "0x7f.1:1", "127.1:1", "a@b:1", "a:0", "a", "::1:1"] {
            assert!(!covers("all", odd), "{odd}");
        }
    }

    #[test]
    fn a_path_covers_what_is_beneath_it_and_no_way_out() {
        let mut entry = Entry::from("a".parse::<HostPattern>().unwrap());
        entry.add_path("/repos/*/issues/").unwrap();
        entry.add_path("/p/me%2Fapp").unwrap();
        for path in [
            "/repos/a/issues",
            "/repos/a/issues/1/",
            "/repos/a%20b/issues/x%2Fy",
            "/repos/a/issues/..100%25.txt",
            "/p/me%2fapp",
        ] {
            assert!(entry.admits("GET", path), "{path}");
        }
        for rest in ["x", "%2Fx", "/..", "/%2e%2E/keys", "/..;/keys", "/x%5C..%5C..", "/%252e%252e"]
        {
            assert!(!entry.admits("GET", &format!("/repos/a/issues{rest}")), "{rest}");
        }
        assert!(!entry.admits("GET", "/repos/a%2Fb/issues"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(13), ..Default::default() })]

        /// A blocked host is named with a flag to paste into a shell.
        #[test]
        fn a_target_prints_as_a_harmless_entry_for_itself(text in r"[aB1.:\[\]*@/ ;$-]{1,7}") {
            if let Some(target) = Target::parse(&text, Some(80)) {
                let printed = target.to_string();
                prop_assert!(printed.parse::<HostPattern>().unwrap().covers(&target));
                prop_assert!(!printed.contains(['*', '@', '/', ' ', ';', '$']));
            }
        }
    }
}
