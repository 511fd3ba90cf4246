//! The presets of the allow list, such as `@pypi`: each stands for all the hosts that one service needs.

use super::rules::HostPattern;
use super::target::Host;
use crate::base::error::suggest;

#[derive(Debug, PartialEq)]
pub struct Preset {
    pub name: &'static str,
    pub hosts: &'static [&'static str],
}

/// Stands for the package registries, which come first in the table.
const PACKAGES: &str = "packages";
const REGISTRY_COUNT: usize = 5;

pub static PRESETS: [Preset; 7] = [
    Preset { name: "pypi", hosts: &["pypi.org", "files.pythonhosted.org"] },
    Preset {
        name: "npm",
        hosts: &["registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com"],
    },
    Preset { name: "cargo", hosts: &["index.crates.io", "static.crates.io"] },
    Preset { name: "go", hosts: &["proxy.golang.org", "sum.golang.org"] },
    Preset {
        name: "maven",
        hosts: &[
            "repo.maven.apache.org",
            "repo1.maven.org",
            "plugins.gradle.org",
            "plugins-artifacts.gradle.org",
        ],
    },
    Preset {
        name: "github",
        hosts: &["github.com", "api.github.com", "codeload.github.com", "*.githubusercontent.com"],
    },
    Preset {
        name: "huggingface",
        hosts: &["huggingface.co", "*.huggingface.co", "hf.co", "*.hf.co"],
    },
];

impl Preset {
    /// `name` comes without its `@`.
    pub(crate) fn named(name: &str) -> Result<&'static [Self], String> {
        if name == PACKAGES {
            return Ok(&PRESETS[..REGISTRY_COUNT]);
        }
        let unknown = || {
            format!(
                "unknown preset; {}",
                suggest(name, PRESETS.iter().map(|it| it.name).chain([PACKAGES]))
            )
        };
        PRESETS
            .iter()
            .find(|preset| preset.name == name)
            .map(std::slice::from_ref)
            .ok_or_else(unknown)
    }

    pub(crate) fn with_host(host: &Host) -> Option<&'static Self> {
        PRESETS.iter().find(|preset| preset.patterns().any(|pattern| pattern.covers_host(host)))
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = HostPattern> {
        self.hosts.iter().map(|host| format!("{host}:443").parse().expect("the table is valid"))
    }
}
