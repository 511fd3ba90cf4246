//! Finds an agent's skills, checks them, and fills the folder that shows them.
//!
//! The gateway reads a skill only from where no agent can write. The worker reads all others, such as the project's own,
//! so a link or a hidden file there gives the agent nothing new. Each skill is copied once, at start.

mod front_matter;
mod manifest;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use toolgate_protocol::skills::{self, ReadSkills, Room, SkillCopy, SkillFolder};

use crate::base::error::StartError;
use crate::base::lease::Lease;
use crate::base::state::State;
use crate::hostfs::untrusted::Route;
use crate::hostfs::workspace;
use crate::model::policy::Decision;
use crate::model::runtime::RuntimeSpec;
use crate::model::settings::{Settings, WorkspaceSpec};
use crate::model::skill::{PROJECT_FOLDERS, Skill, SkillCopies, SkillOrigin, SkillSource};
use crate::model::tools::{self, Access};
use crate::runtime::Runtime;

const MAX_SKILLS: usize = 256;
const MAX_WARNINGS: usize = 20;

#[derive(Default)]
pub struct Skills {
    pub all: Vec<Skill>,
    /// Where tools find them.
    pub folder: PathBuf,
    pub(crate) warnings: Vec<String>,
}

/// The skills that have been read so far.
#[derive(Default)]
struct Loader {
    found: Vec<(Skill, SkillCopy, SkillOrigin)>,
    warnings: Vec<String>,
    room: Room,
}

/// The folder for an agent's skills, unless it is plain already that the agent has none.
pub(crate) fn prepare(
    settings: &Settings,
    state: &State,
) -> Result<Option<Arc<SkillCopies>>, StartError> {
    let folder = settings
        .draft
        .as_ref()
        .map_or_else(|| settings.workspace.folder(), |draft| draft.files.clone());
    let may_be_in_project = match &settings.runtime {
        _ if settings.workspace == WorkspaceSpec::None => false,
        Some(runtime) if runtime.is_attached() && settings.draft.is_none() => true,
        Some(RuntimeSpec::Pod { .. }) if settings.draft.is_none() => false,
        _ => PROJECT_FOLDERS.iter().any(|name| workspace::has(&folder.join(name))),
    };
    if settings.skills.is_empty() && !may_be_in_project {
        return Ok(None);
    }
    let copies = SkillCopies { lease: Lease::new(state)?, files: Default::default() };
    let folder = copies.folder();
    let created = fs::create_dir(&folder)
        .and_then(|()| fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)));
    created.map_err(StartError::cannot("create", &folder))?;
    Ok(Some(copies.into()))
}

/// With `has_worker` false, the skills that only the worker may read are passed over.
pub(crate) async fn load(
    settings: &Settings,
    runtime: &Arc<Runtime>,
    has_worker: bool,
) -> Result<Skills, StartError> {
    let Some(copies) = &settings.skill_copies else { return Ok(Skills::default()) };
    let (mut loader, access) = (Loader::default(), runtime.host_access());
    let may_read =
        has_worker && settings.policy.decide("read", Access::Read).decision == Decision::Allow;

    for source in &settings.skills {
        let unreadable = || StartError::cannot("read the skill", &source.path);
        // What lies around an agent's folder has files of the agent's too.
        let is_beyond_agents = |path: &PathBuf| {
            Route::outside(path, &access.writable)
                .is_some_and(|route| !access.writable.iter().any(|it| it.starts_with(&route.end)))
        };
        let (on_host, for_worker) = match Route::outside(&source.path, &access.writable) {
            Some(_) => skills::find(&source.path)
                .map_err(unreadable())?
                .into_iter()
                .partition(is_beyond_agents),
            None => (Vec::new(), vec![source.path.clone()]),
        };
        let is_complete = has_worker || for_worker.is_empty();
        let mut folders = skills::read(&source.path, on_host, &mut loader.room);
        for path in for_worker.iter().filter(|_| has_worker) {
            let workspace = access.workspace.clone().unwrap_or_else(|| settings.workspace.folder());
            let end = Route::of(path).map_err(unreadable())?.end;
            let inside =
                [&end, path].into_iter().find_map(|path| path.strip_prefix(&workspace).ok());
            let inside = inside.map_or(end.clone(), |rest| Path::new(".").join(rest));
            let read = loader.read_inside(runtime, vec![inside.display().to_string()]).await?;
            let is_named = source.path.starts_with(path);
            folders.extend(
                read.into_iter().map(|it| SkillFolder { is_alone: it.is_alone && is_named, ..it }),
            );
        }
        if folders.is_empty() && is_complete && source.origin != SkillOrigin::Found {
            let message = format!("there is no skill at {}", source.path.display());
            return Err(StartError::new(message)
                .hint("name a folder with a SKILL.md or a skill.json, or a folder of those"));
        }
        loader.add(folders, Some(source))?;
    }
    if may_read && settings.workspace != WorkspaceSpec::None {
        // The agent writes these folders, and must not be able to keep later runs from starting.
        match loader.read_inside(runtime, PROJECT_FOLDERS.map(Into::into).into()).await {
            Ok(folders) => loader.add(folders, None)?,
            Err(error) => loader.warn(error.message),
        }
    }
    loader.drop_unmet(settings)?;

    let Loader { found, mut warnings, .. } = loader;
    let (mut all, files): (Vec<_>, Vec<_>) =
        found.into_iter().map(|(skill, copy, _)| (skill, copy)).unzip();
    skills::write(&copies.folder(), &files)
        .map_err(StartError::cannot("copy the skills to", &copies.folder()))?;
    copies.files.get_or_init(|| files);
    let folder = if has_worker { runtime.skills_folder().await } else { Some(PathBuf::new()) };
    if folder.is_none() && !all.is_empty() {
        warnings
            .push("the skills are left out, because the runtime has no place to write them".into());
        all.clear();
    }
    Ok(Skills { all, folder: folder.unwrap_or_default(), warnings })
}

impl Loader {
    async fn read_inside(
        &mut self,
        runtime: &Arc<Runtime>,
        paths: Vec<String>,
    ) -> Result<Vec<SkillFolder>, StartError> {
        let read = async {
            let folders = runtime
                .query(None, ReadSkills { paths, room: self.room })
                .await
                .map_err(|why| why.to_string())?;
            // The worker is not trusted to have kept within the room.
            let mut files =
                folders.iter().flatten().flat_map(|folder| folder.files.iter().flatten());
            files
                .try_for_each(|file| self.room.take(file.content.len() as u64))
                .map_err(|why| why.to_string())?;
            Ok(folders.into_iter().flatten().collect())
        };
        read.await.map_err(|why: String| {
            StartError::new(format!("cannot read the project's skills: {why}"))
        })
    }

    /// `source` is `None` for the project's own skills.
    fn add(
        &mut self,
        folders: Vec<SkillFolder>,
        source: Option<&SkillSource>,
    ) -> Result<(), StartError> {
        let origin = source.map_or(SkillOrigin::Found, |source| source.origin);
        for SkillFolder { path, is_alone, files } in folders {
            // In a folder of skills, each keeps its own name, and one faulty skill does not cost the user the rest.
            let own = source.filter(|_| is_alone);
            let read = files.map_err(|why| format!("{path}: {why}")).and_then(|files| {
                let skill =
                    manifest::read(&path, &files, own.and_then(|source| source.name.as_deref()))?;
                Ok((SkillCopy { name: skill.name.clone(), files }, skill))
            });
            let fault = match read {
                Ok((_, skill)) if self.found.iter().any(|(other, ..)| other.name == skill.name) => {
                    continue;
                }
                Ok(_) if self.found.len() == MAX_SKILLS => {
                    format!("{path}: an agent may have {MAX_SKILLS} skills")
                }
                Ok((copy, skill)) => {
                    self.found.push((skill, copy, origin));
                    continue;
                }
                Err(fault) => fault,
            };
            if own.is_some() && origin != SkillOrigin::Found {
                return Err(StartError::new(fault));
            }
            self.warn(format!("a skill is left out: {fault}"));
        }
        Ok(())
    }

    /// Leaving one skill out may leave another without what it requires.
    fn drop_unmet(&mut self, settings: &Settings) -> Result<(), StartError> {
        let has_tool = |name: &String| {
            tools::find(name)
                .is_some_and(|tool| settings.tools.iter().any(|own| own.family == tool.family))
                || settings
                    .plugins
                    .iter()
                    .any(|tool| [&tool.name, &tool.spec().registered_name].contains(&name))
                || settings.mcp.iter().any(|server| server.spec.name == *name)
        };
        loop {
            let lack = |skill: &Skill| {
                let tool = skill
                    .required_tools
                    .iter()
                    .find(|name| !has_tool(name))
                    .map(|name| format!("tool {name:.100}"));
                let is_missing =
                    |name: &&String| self.found.iter().all(|(other, ..)| other.name != **name);
                tool.or_else(|| {
                    skill
                        .required_skills
                        .iter()
                        .find(is_missing)
                        .map(|name| format!("skill {name:.100}"))
                })
            };
            let unmet = self
                .found
                .iter()
                .enumerate()
                .find_map(|(at, (skill, ..))| Some((at, lack(skill)?)));
            let Some((at, lack)) = unmet else { return Ok(()) };
            let (skill, _, origin) = self.found.remove(at);
            let fault = format!(
                "the skill {} requires the {lack}, which this agent does not have",
                skill.name
            );
            if origin == SkillOrigin::Chosen {
                return Err(StartError::new(fault));
            }
            self.warn(format!("{fault}, and is left out"));
        }
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.push(warning);
        }
    }
}
