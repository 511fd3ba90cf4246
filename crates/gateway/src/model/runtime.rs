//! Parses and prints a [`RuntimeSpec`], which names where tools run: `sandbox`, `docker:IMAGE` and so
//! on.

use std::fmt::{self, Display};
use std::str::FromStr;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum RuntimeSpec {
    Sandbox,
    /// The sandbox without Landlock, for a kernel that lacks it.
    Namespaces,
    Landlock,
    Host,
    Container {
        engine: Engine,
        image: String,
    },
    RunningContainer {
        engine: Engine,
        id: String,
    },
    Ssh {
        target: String,
    },
    Pod {
        image: String,
    },
    RunningPod {
        namespace: Option<String>,
        name: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    pub(crate) fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

impl RuntimeSpec {
    /// Whether toolgate joins an existing container, pod or machine, and does not create one.
    pub(crate) fn is_attached(&self) -> bool {
        matches!(self, Self::RunningContainer { .. } | Self::Ssh { .. } | Self::RunningPod { .. })
    }

    /// Whether the worker is a child of the gateway.
    pub(crate) fn is_local(&self) -> bool {
        self.has_own_namespaces() || matches!(self, Self::Landlock | Self::Host)
    }

    /// Whether the worker makes its own namespaces and mounts.
    pub(crate) fn has_own_namespaces(&self) -> bool {
        matches!(self, Self::Sandbox | Self::Namespaces)
    }
}

impl FromStr for RuntimeSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let image = |name| checked("image", name, "._-/:@");
        let container = |engine, name| Ok(Self::Container { engine, image: image(name)? });
        let running = |engine, id| {
            Ok(Self::RunningContainer { engine, id: checked("container id", id, "._-")? })
        };
        match text.split_once(':').map_or((text, None), |(kind, name)| (kind, Some(name))) {
            ("sandbox", None) => Ok(Self::Sandbox),
            ("namespaces", None) => Ok(Self::Namespaces),
            ("landlock", None) => Ok(Self::Landlock),
            ("host", None) => Ok(Self::Host),
            ("docker", Some(name)) => container(Engine::Docker, name),
            ("podman", Some(name)) if is_podman_transport(name) => {
                Err(format!("invalid image: {name} is no image's name; load it into Podman first"))
            }
            ("podman", Some(name)) => container(Engine::Podman, name),
            ("docker-container", Some(id)) => running(Engine::Docker, id),
            ("podman-container", Some(id)) => running(Engine::Podman, id),
            ("ssh", Some(target)) if !target.contains("@-") && !target.contains("/-") => {
                Ok(Self::Ssh { target: checked("ssh target", target, "._-@:/[]")? })
            }
            ("ssh", Some(target)) => Err(format!("invalid ssh target: {target}")),
            ("k8s", Some(name)) => Ok(Self::Pod { image: image(name)? }),
            ("k8s-pod", Some(name)) => {
                let (namespace, name) =
                    name.split_once('/').map_or((None, name), |(s, n)| (Some(s), n));
                let namespace =
                    namespace.map(|space| checked("namespace", space, "-")).transpose()?;
                Ok(Self::RunningPod { namespace, name: checked("pod name", name, ".-")? })
            }
            _ => Err(format!("unknown tool runtime: {text}")),
        }
    }
}

/// Whether `name` starts with a transport that would have Podman make an image from this machine's
/// files.
fn is_podman_transport(name: &str) -> bool {
    let transports = [
        "dir",
        "oci",
        "oci-archive",
        "docker-archive",
        "docker-daemon",
        "containers-storage",
        "tarball",
        "sif",
        "ostree",
    ];
    name.split_once(':').is_some_and(|(start, _)| transports.contains(&start))
}

/// A name becomes an argument of another program, which must not take it for an option.
fn checked(what: &str, name: &str, punctuation: &str) -> Result<String, String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
    match is_plain && (1..=512).contains(&name.len()) && !name.starts_with('-') {
        true => Ok(name.to_owned()),
        false => Err(format!("invalid {what}: {name}")),
    }
}

impl Display for RuntimeSpec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sandbox => write!(out, "sandbox"),
            Self::Namespaces => write!(out, "namespaces"),
            Self::Landlock => write!(out, "landlock"),
            Self::Host => write!(out, "host"),
            Self::Container { engine, image } => write!(out, "{}:{image}", engine.program()),
            Self::RunningContainer { engine, id } => {
                write!(out, "{}-container:{id}", engine.program())
            }
            Self::Ssh { target } => write!(out, "ssh:{target}"),
            Self::Pod { image } => write!(out, "k8s:{image}"),
            Self::RunningPod { namespace: Some(space), name } => {
                write!(out, "k8s-pod:{space}/{name}")
            }
            Self::RunningPod { namespace: None, name } => write!(out, "k8s-pod:{name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn an_image_is_no_path_on_this_machine() {
        assert!("podman:docker:dind".parse::<RuntimeSpec>().is_ok());
        let refusal = "podman:tarball:/backup.tar".parse::<RuntimeSpec>().unwrap_err();
        assert!(refusal.contains("is no image's name"), "{refusal}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn what_parses_prints_as_typed_and_is_no_option_or_script(
            kind in "docker|podman-container|ssh|k8s|k8s-pod|host",
            name in "[ab/@:. ;$-]{0,4}",
        ) {
            let text = format!("{kind}:{name}");
            if let Ok(spec) = text.parse::<RuntimeSpec>() {
                prop_assert_eq!(spec.to_string(), text);
                prop_assert!(!name.is_empty() && !name.starts_with('-') && !name.contains([' ', ';', '$']));
            }
        }
    }
}
