//! Which other runtimes a request may choose, and on what terms. It never gets more than the
//! operator granted.

use globset::{Glob, GlobSet, GlobSetBuilder};
use toolgate_protocol::plan::Limits;

use crate::call::Refusal;
use crate::error::StartError;
use crate::network::NetworkSpec;
use crate::plan::matters_without_workspace;
use crate::protections::takes_flag;
use crate::runtime::{RuntimeSpec, template_limit};
use crate::sandboxes::SandboxRequest;
use crate::settings::{EnvSpec, Settings, WorkspaceSpec};

pub(crate) struct Grants {
    settings: Settings,
    own: RuntimeSpec,
    allowed: GlobSet,
}

impl Grants {
    /// `own` is the runtime that the gateway itself ended up with.
    pub(crate) fn new(settings: &Settings, own: RuntimeSpec) -> Result<Self, StartError> {
        let invalid = |cause| StartError::new(format!("--allow-runtime: {cause}"));
        let mut allowed = GlobSetBuilder::new();
        for glob in &settings.allow_runtime {
            allowed.add(Glob::new(glob).map_err(invalid)?);
        }
        Ok(Self { settings: settings.clone(), own, allowed: allowed.build().map_err(invalid)? })
    }

    /// The terms for joining a running container, pod or ssh target.
    pub(crate) fn attach(&self, spec: &RuntimeSpec) -> Result<Settings, Refusal> {
        if !spec.is_attached() {
            let why =
                "a request can attach only to a running container, a running pod or an ssh target";
            return Err(Refusal::NotGranted(format!("{spec} is not allowed: {why}")));
        }
        // Who can run commands on the host can run `ssh` there too.
        let has_the_host = self.own == RuntimeSpec::Host
            && self.settings.restriction == Default::default()
            && self.settings.rules.is_empty();
        self.check(spec, has_the_host)?;
        Ok(self.inherited(spec, WorkspaceSpec::CurrentFolder))
    }

    pub(crate) fn sandbox(&self, request: &SandboxRequest) -> Result<Settings, Refusal> {
        let default = if self.own == RuntimeSpec::Host { &RuntimeSpec::Sandbox } else { &self.own };
        let spec = request.runtime.as_ref().unwrap_or(default);
        if spec.is_attached() || *spec == RuntimeSpec::Host {
            let why = "it cannot give a sandbox a workspace of its own. Name another runtime";
            return Err(Refusal::NotGranted(format!("{spec} is not allowed: {why}")));
        }
        self.check(spec, spec == default)?;

        let mut settings = self.inherited(spec, WorkspaceSpec::Disposable);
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
        settings.limits = Limits {
            memory: tighter("memory", asked.memory, most.memory)?,
            cpus: tighter("cpus", asked.cpus, most.cpus)?,
            pids: tighter("pids", asked.pids, most.pids)?,
        };
        // Always with a value: a bare name would read the host's.
        let variable = |(name, value): (&String, &String)| EnvSpec {
            name: name.clone(),
            value: Some(value.clone()),
        };
        settings.env.extend(request.env.iter().map(variable));
        Ok(settings)
    }

    fn check(&self, spec: &RuntimeSpec, is_implied: bool) -> Result<(), Refusal> {
        if is_implied || self.allowed.is_match(spec.to_string()) {
            return Ok(());
        }
        Err(Refusal::NotGranted(format!(
            "{spec} is not allowed; the operator can grant it with --allow-runtime"
        )))
    }

    /// Restrictions and limits carry over, or the start fails. What only adds access is dropped
    /// where it has no meaning.
    fn inherited(&self, spec: &RuntimeSpec, workspace: WorkspaceSpec) -> Settings {
        let mut settings =
            Settings { runtime: Some(spec.clone()), workspace, ..self.settings.clone() };
        if !takes_flag(spec, "--mount") {
            settings.mounts.clear();
        }
        if settings.mounts.is_empty() {
            let own = &self.settings.workspace;
            settings.hide.retain(|glob| spec.is_local() && matters_without_workspace(glob, own));
        }
        if !takes_flag(spec, "--allow-net") {
            settings.network = NetworkSpec::default();
        }
        settings.network.publish.clear();
        settings.user.take_if(|_| !takes_flag(spec, "--user"));
        settings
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
