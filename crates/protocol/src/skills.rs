//! The files of skills, as they travel between the gateway and the worker.
//!
//! A *skill* is a folder of instructions and scripts. The worker reads the skills in a workspace, and the gateway
//! reads all others. The copies are written by whichever side owns the folder that shows them. So [`read`] and
//! [`write`] are here, where both sides can use them.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::plan::BLANK_MODE;
use crate::relative::{Relative, spell};

pub const SKILLS_FOLDER: &str = "/skills";
pub const SKILLS_VARIABLE: &str = "TOOLGATE_SKILLS";
/// The file that makes a folder a skill: in the Agent Skills layout, and in Beige's.
pub const MANIFESTS: [&str; 2] = ["SKILL.md", "skill.json"];

const MAX_SIZE: u64 = 32 << 20;
const MAX_ENTRIES: usize = 10_000;
const MAX_DEPTH: usize = 16;
const MAX_FAULTS: usize = 10;

/// Reads the skills at each of `paths`. A path that is missing has none.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReadSkills {
    pub paths: Vec<String>,
    pub room: Room,
}

/// Writes copies of skills, and answers with the folder that holds them.
#[derive(Debug, Serialize, Deserialize)]
pub struct PutSkills {
    /// If `None`, the worker makes a temporary folder.
    pub folder: Option<PathBuf>,
    pub skills: Vec<SkillCopy>,
}

/// A folder that has one of the [`MANIFESTS`].
#[derive(Debug, Serialize, Deserialize)]
pub struct SkillFolder {
    pub path: String,
    /// Whether this folder was named itself, and not found in a folder of skills.
    pub is_alone: bool,
    pub files: Result<Vec<SkillFile>, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SkillCopy {
    pub name: String,
    pub files: Vec<SkillFile>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SkillFile {
    pub path: Relative,
    pub is_executable: bool,
    pub content: ByteBuf,
}

/// How much more an agent's skills may hold.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Room {
    size: u64,
    entries: usize,
}

impl Default for Room {
    fn default() -> Self {
        Self { size: MAX_SIZE, entries: MAX_ENTRIES }
    }
}

impl Room {
    /// Accounts for a file or a folder of `size` bytes.
    pub fn take(&mut self, size: u64) -> io::Result<()> {
        let left = self.size.checked_sub(size).zip(self.entries.checked_sub(1));
        (self.size, self.entries) = left.ok_or_else(|| {
            io::Error::other(format!(
                "an agent's skills may have {} MiB and {MAX_ENTRIES} files in all",
                MAX_SIZE >> 20
            ))
        })?;
        Ok(())
    }
}

/// The skill at `path`, or else each skill in that folder.
pub fn find(path: &Path) -> io::Result<Vec<PathBuf>> {
    let is_skill = |folder: &Path| MANIFESTS.iter().any(|name| folder.join(name).is_file());
    Ok(match path.parent() {
        Some(folder) if MANIFESTS.iter().any(|name| path.ends_with(name)) => vec![folder.into()],
        _ if is_skill(path) => vec![path.into()],
        _ => entries(path)?.into_iter().filter(|folder| is_skill(folder)).collect(),
    })
}

/// Reads the `folders` that [`find`] has found at `path`. A skill that cannot be read takes no room, so the number of
/// those has a limit of its own.
pub fn read(path: &Path, folders: Vec<PathBuf>, room: &mut Room) -> Vec<SkillFolder> {
    let mut faults = 0;
    let read_one = |folder: PathBuf| {
        let (mut files, mut left) = (Vec::new(), *room);
        let read = match faults {
            MAX_FAULTS.. => {
                Err(io::Error::other(format!("{MAX_FAULTS} skills before it could not be read")))
            }
            _ => folder
                .canonicalize()
                .and_then(|root| collect(&root, &Relative::default(), &mut files, &mut left)),
        };
        match read {
            Ok(()) => *room = left,
            Err(_) => faults += 1,
        }
        SkillFolder {
            path: spell(&folder.components().collect::<PathBuf>()),
            is_alone: path.starts_with(&folder),
            files: read.map(|()| files).map_err(|cause| cause.to_string()),
        }
    };
    folders.into_iter().map(read_one).collect()
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder)?.take(MAX_ENTRIES + 1).map(|entry| Ok(entry?.path()));
    let mut paths = listed.collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn collect(
    root: &Path,
    folder: &Relative,
    files: &mut Vec<SkillFile>,
    room: &mut Room,
) -> io::Result<()> {
    if folder.parts().count() > MAX_DEPTH {
        return Err(io::Error::other(format!("it is over {MAX_DEPTH} folders deep")));
    }
    for entry in entries(&root.join(folder.as_path()))? {
        let path = folder.join(entry.file_name().unwrap_or_default().as_encoded_bytes());
        // A stranger's skill could otherwise have any of the user's files copied in.
        if entry.is_symlink() && !entry.canonicalize().is_ok_and(|end| end.starts_with(root)) {
            return Err(io::Error::other(format!("{path} is a link that leads out of the skill")));
        }
        let found = entry.metadata()?;
        if found.is_dir() && !path.is_in_git() {
            room.take(0)?;
            collect(root, &path, files, room)?;
        } else if found.is_file() && found.permissions().mode() & 0o7777 != BLANK_MODE {
            let file = match File::open(&entry) {
                // A file that is hidden from the agent stays out of the copy too.
                Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => continue,
                opened => opened?,
            };
            room.take(found.len())?;
            let (mut content, is_executable) =
                (Vec::new(), found.permissions().mode() & 0o111 != 0);
            file.take(found.len()).read_to_end(&mut content)?;
            files.push(SkillFile { path, is_executable, content: content.into() });
        }
    }
    Ok(())
}

/// Writes each skill to `folder/NAME`, in the place of what was there. Any user can read the copies, since a
/// container may run as any user.
pub fn write(folder: &Path, skills: &[SkillCopy]) -> io::Result<()> {
    for SkillCopy { name, files } in skills {
        let root = folder.join(name);
        let _ = fs::remove_dir_all(&root);
        for SkillFile { path, is_executable, content } in files {
            if !path.is_plain() {
                return Err(io::Error::other(format!("{path:.200} is no path in a skill")));
            }
            let (file, mode) =
                (root.join(path.as_path()), if *is_executable { 0o555 } else { 0o444 });
            fs::create_dir_all(file.parent().unwrap_or(&root))?;
            let mut copy =
                OpenOptions::new().write(true).create_new(true).mode(mode).open(&file)?;
            copy.write_all(content)?;
            copy.set_permissions(PermissionsExt::from_mode(mode))?;
            for around in file.ancestors().skip(1).take(path.parts().count()) {
                fs::set_permissions(around, PermissionsExt::from_mode(0o755))?;
            }
        }
    }
    Ok(())
}
