//! Performs a [`FindEnvFiles`]. A `.env*` file that git ignores usually holds secrets, so the user
//! is told of each one that the agent can read.

use std::path::Path;

use toolgate_protocol::call::{EnvFiles, Failure, FindEnvFiles};

use crate::cancel::Cancel;
use crate::files;
use crate::paths::Folder;
use crate::survey::{self, Survey};

const MAX_ENTRIES: usize = 50_000;
const MAX_FOUND: usize = 100;
/// Projects commit these although a rule such as `.env*` covers them.
const TEMPLATES: [&str; 4] = ["example", "sample", "template", "dist"];

pub(crate) fn env_files(
    FindEnvFiles { only_ignored }: FindEnvFiles,
    folder: &Folder,
    _: &Cancel,
) -> Result<EnvFiles, Failure> {
    let base = folder.path();
    let (mut survey, mut paths) = (Survey::new(base, MAX_ENTRIES), Vec::new());
    let is_in_repository = survey::is_in_repository(base);
    survey.enter("");
    while let Some((path, kind)) = survey.next() {
        if kind.is_dir() {
            let is_skipped = survey::is_generated(&path, is_in_repository && only_ignored)
                || (only_ignored && survey.is_ignored(&path, true));
            if !is_skipped {
                survey.enter(path);
            }
        } else if is_env_file(&path)
            && (!only_ignored || survey.is_ignored(&path, false))
            // This fails for a hidden file.
            && files::open(&base.join(&path)).is_ok()
        {
            if paths.len() == MAX_FOUND {
                return Ok(EnvFiles { paths, is_partial: true });
            }
            paths.push(path.as_path().into());
        }
    }
    Ok(EnvFiles { paths, is_partial: survey.is_partial() })
}

fn is_env_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
        && !path.extension().is_some_and(|end| TEMPLATES.iter().any(|&template| end == template))
}
