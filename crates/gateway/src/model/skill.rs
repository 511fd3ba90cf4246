//! Skills as data.
//!
//! A [`SkillSource`] is a place where the user has said that skills are. A [`Skill`] is what one skill's manifest says.
//! [`SkillCopies`] holds the files that an agent's runtimes show.

use std::path::PathBuf;
use std::sync::OnceLock;

use toolgate_protocol::skills::SkillCopy;

use crate::base::lease::Lease;

/// Where the usual agents look for a project's skills. If two skills have one name, the earlier folder wins.
pub(crate) const PROJECT_FOLDERS: [&str; 7] = [
    ".agents/skills",
    ".claude/skills",
    ".codex/skills",
    ".cursor/skills",
    ".gemini/skills",
    ".github/skills",
    ".opencode/skills",
];

#[derive(Clone)]
pub(crate) struct SkillSource {
    /// A skill's folder, or a folder of skills. It is absolute.
    pub(crate) path: PathBuf,
    /// The config's name for it, which replaces a single skill's own.
    pub(crate) name: Option<String>,
    pub(crate) origin: SkillOrigin,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SkillOrigin {
    /// `--skill`, or the agent's own list. Any fault in it stops the start.
    Chosen,
    /// The config, for every agent. An agent that lacks what the skill requires goes without it.
    Shared,
    /// A plugin or the project. A fault is only worth a warning, since the user did not ask for this skill.
    Found,
}

pub struct Skill {
    pub name: String,
    pub description: String,
    /// The file to read first.
    pub(crate) page: String,
    /// False if only the user may bring it up.
    pub(crate) is_listed: bool,
    pub(crate) required_tools: Vec<String>,
    pub(crate) required_skills: Vec<String>,
}

/// It is made before the agent's first runtime, so that the runtime can mount its folder. It is filled afterwards,
/// because that runtime's worker reads the project's skills.
pub(crate) struct SkillCopies {
    pub(crate) lease: Lease,
    /// For the runtimes that cannot mount the folder.
    pub(crate) files: OnceLock<Vec<SkillCopy>>,
}

impl SkillCopies {
    pub(crate) fn folder(&self) -> PathBuf {
        self.lease.path.join("skills")
    }
}
