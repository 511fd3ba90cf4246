//! Decides which git remotes the agent may reach, by matching normalized URLs against globs.

use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};

use crate::base::paths::{in_home, without_dots};
use crate::hostfs::untrusted::Route;

const SCHEMES: [&str; 4] = ["https", "http", "ssh", "git"];

#[derive(Default)]
pub(super) struct Remotes {
    /// The allowed remotes, as they were written.
    pub(super) listed: Vec<String>,
    globs: Vec<GlobMatcher>,
    /// Where a relative path starts.
    base: Option<PathBuf>,
    writable: Vec<PathBuf>,
}

impl Remotes {
    pub(super) fn new(base: Option<PathBuf>, writable: Vec<PathBuf>) -> Self {
        Self { base, writable, ..Self::default() }
    }

    /// A URL, `HOST/PATH`, or a path on this machine, in which `*` is part of one segment.
    pub(super) fn allow_pattern(&mut self, pattern: &str) -> Result<(), String> {
        let is_bare = !pattern.starts_with(['/', '.', '~']) && !pattern.contains(':');
        let glob = match is_bare {
            true => self
                .normal(&format!("https://{pattern}"))
                .map(|url| url.replacen("https://", "{https://,ssh:///,ssh://git/}", 1)),
            false => self.normal(pattern),
        };
        self.add(pattern, &glob.ok_or_else(|| format!("{pattern} is no URL, HOST/PATH or folder"))?)
    }

    /// Allows exactly `url`. A folder that the agent can write, or an ambiguous URL, is skipped, and so
    /// is left to the git inside.
    pub(super) fn allow_exactly(&mut self, url: &str) {
        if let Some(normal) = self.normal(url).filter(|_| self.target(url).is_some()) {
            let _ = self.add(url, &globset::escape(&normal));
        }
    }

    fn add(&mut self, written: &str, glob: &str) -> Result<(), String> {
        let glob = GlobBuilder::new(glob)
            .literal_separator(true)
            .build()
            .map_err(|cause| cause.to_string())?;
        self.globs.push(glob.compile_matcher());
        self.listed.push(written.into());
        Ok(())
    }

    /// What to hand the host's git, if `url` is allowed.
    pub(super) fn resolve(&self, url: &str) -> Option<String> {
        let normal = self.normal(url)?;
        self.globs.iter().any(|glob| glob.is_match(&normal)).then(|| self.target(url))?
    }

    /// Whether `url` is safe to save in a config that the user's own git reads. That git would resolve
    /// a relative path from another folder, follow a link before `..`, and decode `%`.
    pub(super) fn allows_as_written(&self, url: &str) -> bool {
        let is_exact = |folder: PathBuf| {
            folder == Path::new(url.strip_prefix("file://").unwrap_or(url)) && !url.contains('%')
        };
        self.resolve(url).is_some() && self.folder(url).is_none_or(is_exact)
    }

    /// The URL prefixes that git should send to toolgate's remote helper.
    pub(super) fn prefixes(&self) -> Vec<String> {
        let starts = |written: &String| {
            let start = written.split(['*', '?', '[', '{']).next().unwrap_or_default();
            // A folder keeps its `.git` suffix, since without it the prefix could match the workspace
            // itself.
            let start =
                if self.folder(start).is_some() { start } else { start.trim_end_matches(".git") }
                    .to_owned();
            match self.folder(&start).filter(|_| written.starts_with(['/', '.', '~'])) {
                Some(folder) => vec![
                    format!("file://{}", folder.display()),
                    folder.display().to_string(),
                    start,
                ],
                None if written.contains(':') || self.resolve(written).is_some() => vec![start],
                None => vec![format!("https://{start}")],
            }
        };
        self.listed.iter().flat_map(starts).filter(|start| !start.is_empty()).collect()
    }

    /// Resolves a local remote's path. `None` if the agent can write any part of that repository, since
    /// its hooks run with the user's rights.
    fn target(&self, url: &str) -> Option<String> {
        let Some(folder) = self.folder(url) else { return Some(url.into()) };
        let end = Route::outside(&folder, &self.writable)?.end;
        (!self.writable.iter().any(|inside| inside.starts_with(&end)))
            .then(|| end.display().to_string())
    }

    fn folder(&self, url: &str) -> Option<PathBuf> {
        let is_path = !url.split('/').next()?.contains(':');
        let path = in_home(Path::new(url.strip_prefix("file://").or(is_path.then_some(url))?));
        Some(without_dots(&self.base.as_deref().unwrap_or(Path::new("/")).join(path)))
    }

    /// Normalizes `url` to `SCHEME://HOST/PATH`, `ssh://LOGIN/HOST/PATH` or a folder, without `.git`.
    /// `None` if git or a server could parse the URL differently.
    fn normal(&self, url: &str) -> Option<String> {
        let trim = |path: &str| {
            path.trim_end_matches('/').trim_end_matches(".git").trim_end_matches('/').to_owned()
        };
        if let Some(folder) = self.folder(url) {
            return Some(trim(folder.to_str()?));
        }
        let (scheme, (authority, path)) = match url.split_once("://") {
            Some((scheme, rest)) => {
                (SCHEMES.into_iter().find(|known| *known == scheme)?, rest.split_once('/')?)
            }
            None => ("ssh", url.split_once(':')?),
        };
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_plain = |text: &str, more: &str| {
            !text.starts_with('-')
                && text
                    .chars()
                    .all(|c| c.is_alphanumeric() || "-._*".contains(c) || more.contains(c))
        };
        let is_fine = is_plain(user, ":+=")
            && is_plain(host, ":[]")
            && is_unambiguous(host)
            && is_plain(path, "/~+@,= ")
            && !host.is_empty();
        let path = trim(path.trim_start_matches('/'));
        // The login must match too, since the user's keys may open other accounts. It gets a segment of
        // its own, so that a `*` in the host cannot match it.
        let login = if scheme == "ssh" { format!("{user}/") } else { String::new() };
        (is_fine && !path.split('/').any(|part| ["..", "."].contains(&part)))
            .then(|| format!("{scheme}://{login}{}/{path}", host.to_lowercase()))
    }
}

/// Whether git reads `host` as toolgate does. Git drops what follows a closing bracket.
fn is_unambiguous(host: &str) -> bool {
    let is_port = |port: &str| port.chars().all(|c| c.is_ascii_digit() || c == '*');
    let name =
        host.rsplit_once(':').filter(|(_, port)| is_port(port)).map_or(host, |(name, _)| name);
    match name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => !name.contains([':', '[', ']']),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_its_repositories_and_no_look_alike() {
        let mut remotes = Remotes::default();
        remotes.allow_pattern("example.com/team/*").unwrap();
        for url in [
            "https://example.com/team/a.git",
            "git@Example.com:team/a",
            "ssh://git@example.com/team/a/",
        ] {
            assert_eq!(remotes.resolve(url).as_deref(), Some(url));
        }
        for url in [
            "http://example.com/team/a",
            "https://example.com/team/../other",
            "https://example.com/team/%2e%2e",
            "https://example.com.evil/team/a",
            "https://evil#@example.com/team/a",
            "https://example.com/team/a/b",
            "root@example.com:team/a",
            "ext::example.com/team/a",
            "-oProxyCommand=x@example.com:team/a",
            "example.com/team/a",
        ] {
            assert_eq!(remotes.resolve(url), None, "{url}");
        }
    }

    #[test]
    fn an_ssh_remote_allows_only_its_own_login() {
        let mut remotes = Remotes::default();
        remotes.allow_exactly("dev@example.com:a.git");
        assert!(remotes.resolve("dev@example.com:a").is_some());
        for url in ["root@example.com:a.git", "example.com:a.git"] {
            assert_eq!(remotes.resolve(url), None, "{url}");
        }
    }

    #[test]
    fn a_wildcard_host_allows_no_other_host_or_login() {
        let mut remotes = Remotes::default();
        remotes.allow_pattern("*.example.com/a").unwrap();
        remotes.allow_exactly("ssh://[::1]:2222/a");
        for url in ["git@x.example.com:a", "ssh://x.example.com/a", "ssh://[::1]:2222/a"] {
            assert!(remotes.resolve(url).is_some(), "{url}");
        }
        for url in [
            "root@x.example.com:a",
            "ssh://[x.invalid].example.com/a",
            "ssh://x.invalid:22.example.com/a",
        ] {
            assert_eq!(remotes.resolve(url), None, "{url}");
        }
    }
}
