//! The table of the caches in which toolchains keep what the user has downloaded.
//!
//! Only these folders are shown. The files beside them, which hold settings and credentials, are not.

pub struct Cache {
    pub toolchain: &'static str,
    /// The places where the user's folder may be. The first whose variable is set counts.
    pub on_host: &'static [&'static str],
    pub(crate) inside: Place,
    /// Whether the toolchain can work offline from a read-only copy, as it must where there is no overlay.
    pub works_read_only: bool,
}

/// Where a cache is shown.
pub(crate) enum Place {
    /// At this path in the private home, where the toolchain looks by default.
    Home(&'static str),
    /// At the host's own path, which this variable then names. The toolchain records that path in the project or
    /// in the cache, so another would not do.
    Same(&'static str),
    /// In cargo's home, which is at the host's own path. With another, cargo would build everything again.
    Cargo(&'static str),
}

pub(crate) const PNPM_STORE_VARIABLE: &str = "pnpm_config_store_dir";

const fn cache(toolchain: &'static str, on_host: &'static [&'static str], inside: Place) -> Cache {
    Cache { toolchain, on_host, inside, works_read_only: false }
}

const fn also_read_only(cache: Cache) -> Cache {
    Cache { works_read_only: true, ..cache }
}

pub static CACHES: [Cache; 13] = [
    also_read_only(cache(
        "cargo",
        &["${CARGO_HOME}/registry", "~/.cargo/registry"],
        Place::Cargo("registry"),
    )),
    also_read_only(cache("cargo", &["${CARGO_HOME}/git", "~/.cargo/git"], Place::Cargo("git"))),
    also_read_only(cache(
        "Go",
        &["${GOMODCACHE}", "${GOPATH}/pkg/mod", "~/go/pkg/mod"],
        Place::Same("GOMODCACHE"),
    )),
    cache(
        "Gradle",
        &["${GRADLE_USER_HOME}/caches/modules-2", "~/.gradle/caches/modules-2"],
        Place::Home(".gradle/caches/modules-2"),
    ),
    cache(
        "Gradle",
        &["${GRADLE_USER_HOME}/wrapper/dists", "~/.gradle/wrapper/dists"],
        Place::Home(".gradle/wrapper/dists"),
    ),
    cache("Maven", &["~/.m2/repository"], Place::Home(".m2/repository")),
    cache(
        "npm",
        &["${npm_config_cache}/_cacache", "~/.npm/_cacache"],
        Place::Home(".npm/_cacache"),
    ),
    cache(
        "pip",
        &["${PIP_CACHE_DIR}", "${XDG_CACHE_HOME}/pip", "~/.cache/pip"],
        Place::Home(".cache/pip"),
    ),
    also_read_only(cache(
        "Playwright",
        &[
            "${PLAYWRIGHT_BROWSERS_PATH}",
            "${XDG_CACHE_HOME}/ms-playwright",
            "~/.cache/ms-playwright",
        ],
        Place::Same("PLAYWRIGHT_BROWSERS_PATH"),
    )),
    cache(
        "pnpm",
        &[
            "${pnpm_config_store_dir}",
            "${npm_config_store_dir}",
            "${PNPM_HOME}/store",
            "${XDG_DATA_HOME}/pnpm/store",
            "~/.local/share/pnpm/store",
        ],
        Place::Same(PNPM_STORE_VARIABLE),
    ),
    cache("pnpm", &["${XDG_CACHE_HOME}/pnpm", "~/.cache/pnpm"], Place::Home(".cache/pnpm")),
    cache(
        "pre-commit",
        &["${PRE_COMMIT_HOME}", "${XDG_CACHE_HOME}/pre-commit", "~/.cache/pre-commit"],
        Place::Same("PRE_COMMIT_HOME"),
    ),
    cache(
        "uv",
        &["${UV_CACHE_DIR}", "${XDG_CACHE_HOME}/uv", "~/.cache/uv"],
        Place::Same("UV_CACHE_DIR"),
    ),
];

/// Variables of the table that the user may have saved in a file instead, each with that file and its key there.
pub(crate) const SAVED_VARIABLES: [(&str, &str, &str); 5] = [
    ("GOMODCACHE", "~/.config/go/env", "GOMODCACHE"),
    ("GOPATH", "~/.config/go/env", "GOPATH"),
    ("npm_config_cache", NPM_SETTINGS, "cache"),
    ("npm_config_store_dir", NPM_SETTINGS, "store-dir"),
    ("pnpm_config_store_dir", "~/.config/pnpm/rc", "store-dir"),
];

/// npm's cache records each URL as these settings give it, with its password if it has one.
pub(crate) const NPM_SETTINGS: &str = "~/.npmrc";

/// Set while no host is allowed. Each of npm's and Maven's still tries the network for what its cache lacks, so
/// that the operator can be asked.
pub(crate) const WHILE_OFFLINE: [(&str, &str); 5] = [
    ("CARGO_NET_OFFLINE", "true"),
    // Maven would not use a file that came from a mirror which it does not know.
    ("MAVEN_OPTS", "-Daether.enhancedLocalRepository.trackingFilename=_untracked"),
    ("npm_config_audit", "false"),
    ("npm_config_prefer_offline", "true"),
    ("pnpm_config_prefer_offline", "true"),
];
