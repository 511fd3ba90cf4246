//! Performs a [`DryRun`]: computes a file's content before and after a write or an edit, so that
//! the person who approves the call can see the change. Nothing is written.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolgate_protocol::call::{DryRun, DryRunResult, Edit, Failure, Write};

use super::{atomic, edit, read};
use crate::cancel::Cancel;
use crate::paths::Folder;
use crate::text::Encoding;

const MAX_SIZE: usize = 4 << 20;

pub(crate) fn dry_run(
    request: DryRun,
    folder: &Folder,
    _: &Cancel,
) -> Result<DryRunResult, Failure> {
    let (DryRun::Write(Write { path, .. }) | DryRun::Edit(Edit { path, .. })) = &request;
    let target = folder.resolve(path);
    // An approval is bound to what was shown, so an error too must differ once the file does.
    let refused =
        |why: &str| target.refusal("show", format_args!("{why}{}", version(&target.path)));
    let as_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let behind_link = behind_link(&target.path).map(|end| end.display().to_string());

    let file = match (read::whole(&target.path), &request) {
        (Err(cause), DryRun::Write(write)) if cause.kind() == io::ErrorKind::NotFound => {
            return Ok(DryRunResult { before: None, after: as_text(&write.content), behind_link });
        }
        (Err(_), _) if target.path.metadata().is_ok_and(|found| found.len() > MAX_SIZE as u64) => {
            return Err(refused("it is too large"));
        }
        (file, _) => file.map_err(|cause| target.failure("read", &cause))?,
    };
    if file.len() > MAX_SIZE {
        return Err(refused("it is too large"));
    }
    let encoding = Encoding::detect(&file, true).ok_or_else(|| refused("it is a binary file"))?;
    let after = match &request {
        DryRun::Write(write) => as_text(&write.content),
        DryRun::Edit(Edit { replacements, .. }) => {
            let edited = edit::apply(&file, replacements);
            as_text(&encoding.decode_lossy(&edited.map_err(|why| target.refusal("edit", why))?))
        }
    };
    Ok(DryRunResult { before: Some(as_text(&encoding.decode_lossy(&file))), after, behind_link })
}

fn version(path: &Path) -> String {
    let Ok(found) = path.metadata() else { return String::new() };
    let mut hasher = DefaultHasher::new();
    (found.ino(), found.ctime(), found.ctime_nsec()).hash(&mut hasher);
    format!(" ({} bytes, version {:08x})", found.len(), hasher.finish() as u32)
}

fn behind_link(path: &Path) -> Option<PathBuf> {
    path.ancestors().find(|part| part.is_symlink())?;
    let end = atomic::follow_links(path).ok()?;
    let resolve = |start: &Path| {
        Some(start.canonicalize().ok()?.iter().chain(end.strip_prefix(start).ok()?).collect())
    };
    end.ancestors().find_map(resolve)
}
