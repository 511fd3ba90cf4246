//! Decides which other runtimes a request may choose, and derives their settings. A request never gets more
//! than the operator has granted.

use std::sync::Arc;

use globset::{Glob, GlobSet, GlobSetBuilder};
use tokio::sync::watch;
use toolgate_protocol::plan::Limits;

use super::sandboxes::SandboxRequest;
use crate::base::error::StartError;
use crate::config::pod_template::template_limit;
use crate::model::call::Refusal;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{EnvSpec, Role, Settings};
use crate::runtime::Runtime;

pub(crate) struct OtherRuntimes {
    settings: Arc<Settings>,
    /// The runtime that the agent itself ended up with.
    own: watch::Receiver<Arc<Runtime>>,
    allowed: GlobSet,
}

impl OtherRuntimes {
    pub(crate) fn new(
        settings: Arc<Settings>,
        own: watch::Receiver<Arc<Runtime>>,
    ) -> Result<Self, StartError> {
        let invalid = |cause| StartError::new(format!("--allow-runtime: {cause}"));
        let mut allowed = GlobSetBuilder::new();
        for glob in &settings.allow_runtime {
            allowed.add(Glob::new(glob).map_err(invalid)?);
        }
        Ok(Self { settings, own, allowed: allowed.build().map_err(invalid)? })
    }

    /// The settings for joining a running container, pod or ssh target.
    pub(crate) fn attach(&self, spec: &RuntimeSpec) -> Result<Settings, Refusal> {
        if !spec.is_attached() {
            let why =
                "a request can attach only to a running container, a running pod or an ssh target";
            return Err(Refusal::NotGranted(format!("{spec} is not allowed: {why}")));
        }
        let own = self.own.borrow();
        // An agent that can run commands on the host can run `ssh` there too.
        let has_the_host =
            *own.spec() == RuntimeSpec::Host && self.settings.policy.allows_everything();
        self.check(spec, has_the_host)?;
        Ok(self.settings.child(own.host_access(), Role::Attached(spec.clone())))
    }

    /// The settings for the separate sandbox `id`.
    pub(crate) fn sandbox(&self, id: &str, request: &SandboxRequest) -> Result<Settings, Refusal> {
        let own = self.own.borrow();
        let default =
            if *own.spec() == RuntimeSpec::Host { &RuntimeSpec::Sandbox } else { own.spec() };
        let spec = request.runtime.as_ref().unwrap_or(default);
        if spec.is_attached() || *spec == RuntimeSpec::Host {
            let why = "it cannot give a sandbox a workspace of its own. Name another runtime";
            return Err(Refusal::NotGranted(format!("{spec} is not allowed: {why}")));
        }
        self.check(spec, spec == default)?;

        let settings = &self.settings;
        let (asked, most) = (request.limits, settings.limits);
        let template =
            settings.k8s_pod_template.as_ref().filter(|_| matches!(spec, RuntimeSpec::Pod { .. }));
        let unbounded = [
            ("memory", asked.memory.is_some() && most.memory.is_none()),
            ("cpu", asked.cpus.is_some() && most.cpus.is_none()),
        ];
        for (resource, _) in unbounded.into_iter().filter(|&(_, is_unbounded)| is_unbounded) {
            if let Some(limit) = template.and_then(|pod| template_limit(pod, resource)) {
                return Err(Refusal::NotGranted(format!(
                    "the pod template fixes {resource} at {limit}"
                )));
            }
        }
        let limits = Limits {
            memory: tighter("memory", asked.memory, most.memory)?,
            cpus: tighter("cpus", asked.cpus, most.cpus)?,
            pids: tighter("pids", asked.pids, most.pids)?,
        };
        // Always with a value: a bare name would read the host's.
        let variable = |(name, value): (&String, &String)| EnvSpec {
            name: name.clone(),
            value: Some(value.clone()),
        };
        let env = request.env.iter().map(variable).collect();
        Ok(settings.child(
            own.host_access(),
            Role::Sandbox { id: id.into(), runtime: spec.clone(), limits, env },
        ))
    }

    fn check(&self, spec: &RuntimeSpec, is_implied: bool) -> Result<(), Refusal> {
        if is_implied || self.allowed.is_match(spec.to_string()) {
            return Ok(());
        }
        Err(Refusal::NotGranted(format!(
            "{spec} is not allowed; the operator can grant it with --allow-runtime"
        )))
    }
}

fn tighter<T: PartialOrd + std::fmt::Display>(
    name: &str,
    asked: Option<T>,
    most: Option<T>,
) -> Result<Option<T>, Refusal> {
    match (asked, most) {
        (Some(asked), Some(most)) if asked > most => {
            Err(Refusal::NotGranted(format!("{name} of {asked} is more than the server's {most}")))
        }
        (asked, most) => Ok(asked.or(most)),
    }
}
