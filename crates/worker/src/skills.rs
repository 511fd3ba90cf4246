//! Reads a workspace's skills for the gateway, and keeps copies of an agent's skills where none can be mounted.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use toolgate_protocol::call::Failure;
use toolgate_protocol::skills::{self, PutSkills, ReadSkills, SKILLS_VARIABLE, SkillFolder};

use crate::cancel::Cancel;
use crate::paths::Folder;
use crate::process::Processes;
use crate::temporary;

/// The temporary folder that holds the copies, if the gateway has named none.
static TEMPORARY: OnceLock<PathBuf> = OnceLock::new();

pub(crate) fn read(
    ReadSkills { paths, mut room }: ReadSkills,
    folder: &Folder,
    _: &Cancel,
) -> Result<Vec<Vec<SkillFolder>>, Failure> {
    let read = |path: &String| {
        let path = folder.resolve(path).path;
        skills::read(&path, skills::find(&path).unwrap_or_default(), &mut room)
    };
    Ok(paths.iter().map(read).collect())
}

pub(crate) fn put(put: PutSkills, processes: &Processes) -> Result<PathBuf, Failure> {
    let write = || {
        let folder = match put.folder {
            Some(folder) => folder,
            None => {
                let fresh = temporary::folder("skills")?;
                let folder = TEMPORARY.get_or_init(|| fresh).clone();
                processes.set_variable(SKILLS_VARIABLE, folder.clone().into());
                folder
            }
        };
        // Root may run these scripts, so no other user may replace them. A worker that is not root may not own the folder.
        let _ = fs::set_permissions(&folder, PermissionsExt::from_mode(0o755));
        skills::write(&folder, &put.skills).map(|()| folder)
    };
    write().map_err(|cause: std::io::Error| Failure::new(cause.to_string()))
}

pub(crate) fn remove_temporary() {
    if let Some(folder) = TEMPORARY.get() {
        let _ = fs::remove_dir_all(folder);
    }
}
