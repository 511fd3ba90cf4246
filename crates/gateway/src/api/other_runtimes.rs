//! Decides which other runtimes a request may choose, and derives their settings. A request never gets more
//! than the operator has granted.

use std::sync::Arc;

use globset::{Glob, GlobSet, GlobSetBuilder};
use tokio::sync::watch;
use toolgate_protocol::plan::Limits;

use crate::base::error::StartError;
use crate::config::pod_template::template_limit;
use crate::model::call::Refusal;
use crate::model::network::HostPattern;
use crate::model::protections::takes_flag;
use crate::model::runtime::RuntimeSpec;
use crate::model::sandbox::{SandboxSettings, SandboxSpec};
use crate::model::settings::{Role, Settings};
use crate::runtime::{PodRecords, Runtime};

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

    /// Fails unless the operator has granted all that `asked` needs. Returns the sandbox's runtime.
    pub(crate) fn check_sandbox(&self, asked: &SandboxSpec) -> Result<RuntimeSpec, Refusal> {
        let own = self.own.borrow().spec().clone();
        let default = if own == RuntimeSpec::Host { RuntimeSpec::Sandbox } else { own };
        let runtime = asked.runtime.as_ref().unwrap_or(&default);
        if runtime.is_attached() || *runtime == RuntimeSpec::Host {
            let why = "it cannot give a sandbox a workspace of its own. Name another runtime";
            return Err(Refusal::NotGranted(format!("{runtime} is not allowed: {why}")));
        }
        self.check(runtime, *runtime == default)?;
        if asked.root && !self.settings.allow_root {
            return Err(Refusal::NotGranted(
                "root is not allowed; the operator can grant it with --allow-root".into(),
            ));
        }
        if let Some(what) = asked.lacking_in(runtime) {
            return Err(Refusal::Invalid(format!(
                "the runtime {runtime} has no {what}; use a container or a pod"
            )));
        }
        if asked.persist && matches!(runtime, RuntimeSpec::Pod { .. }) && !self.names_pods() {
            let why = "the server looks for pods that persist only if its own runtime or an --allow-runtime starts with k8s:";
            return Err(Refusal::NotGranted(why.into()));
        }
        self.limits(runtime, asked)?;
        self.only_hosts(runtime, asked.allow_net.as_deref())?;
        Ok(runtime.clone())
    }

    /// The grants are checked again, since a sandbox that persists may meet a server with other flags.
    pub(crate) fn sandbox(&self, own: SandboxSettings) -> Result<Settings, Refusal> {
        let (spec, runtime) = (&own.record.spec, self.check_sandbox(&own.record.spec)?);
        let (limits, only_hosts) =
            (self.limits(&runtime, spec)?, self.only_hosts(&runtime, spec.allow_net.as_deref())?);
        let role = Role::Sandbox { own: own.into(), limits, only_hosts };
        Ok(self.settings.child(self.own.borrow().host_access(), role))
    }

    /// The hosts of a sandbox's `allow_net`, which can only narrow the server's list.
    pub(crate) fn only_hosts(
        &self,
        runtime: &RuntimeSpec,
        names: Option<&[String]>,
    ) -> Result<Option<Vec<HostPattern>>, Refusal> {
        let (Some(names), network) = (names, &self.settings.network) else { return Ok(None) };
        let patterns = network
            .patterns_of(names)
            .map_err(|why| Refusal::Invalid(format!("allow_net: {why}")))?;
        match patterns
            .iter()
            .find(|hosts| !takes_flag(runtime, "--allow-net") || !network.includes(hosts))
        {
            Some(hosts) => Err(Refusal::NotGranted(format!(
                "allow_net: {hosts} is not on the server's list for {runtime}; the operator can add it with --allow-net"
            ))),
            None => Ok(Some(patterns)),
        }
    }

    /// The records of the pods that persist. `None` if this agent makes none.
    pub(crate) fn pods(&self) -> Option<PodRecords> {
        self.names_pods().then(|| {
            PodRecords::find(&self.settings, &self.own.borrow().host_access().writable).ok()
        })?
    }

    fn names_pods(&self) -> bool {
        matches!(self.own.borrow().spec(), RuntimeSpec::Pod { .. })
            || self.settings.allow_runtime.iter().any(|glob| glob.starts_with("k8s:"))
    }

    fn limits(&self, runtime: &RuntimeSpec, asked: &SandboxSpec) -> Result<Limits, Refusal> {
        let settings = &self.settings;
        let (asked, most) = (asked.limits, settings.limits);
        let template = settings
            .k8s_pod_template
            .as_ref()
            .filter(|_| matches!(runtime, RuntimeSpec::Pod { .. }));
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
        Ok(Limits {
            memory: tighter("memory", asked.memory, most.memory)?,
            cpus: tighter("cpus", asked.cpus, most.cpus)?,
            pids: tighter("pids", asked.pids, most.pids)?,
        })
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
