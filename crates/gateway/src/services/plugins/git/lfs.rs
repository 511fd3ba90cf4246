//! Moves one Git LFS object between the agent and a remote, with the host's own `git lfs`.
//!
//! That runs in an empty mirror. In any other it would read a committed `.lfsconfig`, which could name any server.

use std::fs::{self, File};
use std::io::Write;

use super::super::link::Link;
use super::mirror::Mirror;
use crate::base::error::{StartError, ToolError};

const ID_SIZE: usize = 64;
/// The most that GitHub and GitLab take.
const MAX_SIZE: u64 = 5 << 30;

pub(super) struct Object {
    /// Its SHA-256.
    pub(super) id: String,
    size: u64,
}

impl Object {
    pub(super) fn parse(args: &[String]) -> Option<Self> {
        let [id, size] = args else { return None };
        let is_id = id.len() == ID_SIZE && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        Some(Self { id: is_id.then(|| id.clone())?, size: size.parse().ok()? })
    }

    pub(super) async fn download(&self, remote: &Mirror<'_>, link: &Link) -> Result<(), ToolError> {
        let mirror = self.prepare(remote).await?;
        let mut smudge = mirror.git(&[
            "-c",
            "lfs.skipdownloaderrors=false",
            "-c",
            "lfs.fetchinclude=",
            "-c",
            "lfs.fetchexclude=",
            "lfs",
            "smudge",
        ]);
        mirror
            .pass_output(smudge.env_remove("GIT_LFS_SKIP_SMUDGE"), self.pointer().as_bytes(), link)
            .await
    }

    pub(super) async fn upload(
        &self,
        remote: &Mirror<'_>,
        link: &mut Link,
    ) -> Result<(), ToolError> {
        let mirror = self.prepare(remote).await?;
        let path = mirror.folder.join("upload");
        let (mut file, mut size) =
            (File::create(&path).map_err(StartError::cannot("write", &path))?, 0);
        while size < self.size
            && let Some(bytes) = link.next_input().await
        {
            file.write_all(&bytes).map_err(StartError::cannot("write", &path))?;
            size += bytes.len() as u64;
        }
        // A remote that is a folder would store any bytes under this id.
        if mirror.run(&["lfs", "pointer", "--file=upload"], "").await? != self.pointer().as_bytes()
        {
            return Err(ToolError::new(format!(
                "the content is not that of the LFS object {}",
                self.id
            )));
        }
        let folder = mirror.folder.join("lfs/objects").join(&self.id[..2]).join(&self.id[2..4]);
        fs::create_dir_all(&folder)
            .and_then(|()| fs::rename(&path, folder.join(&self.id)))
            .map_err(StartError::cannot("write to", &folder))?;
        mirror
            .run(&["-c", "lfs.storage=lfs", "lfs", "push", "--object-id", "origin", &self.id], "")
            .await
            .map(drop)
    }

    async fn prepare<'a>(&self, remote: &Mirror<'a>) -> Result<Mirror<'a>, ToolError> {
        if self.size > MAX_SIZE {
            return Err(ToolError::new(format!(
                "an LFS object may have up to {} GiB",
                MAX_SIZE >> 30
            )));
        }
        let mirror = remote.temporary()?;
        mirror.run(&["config", "--", "remote.origin.url", &mirror.url], "").await.map(|_| mirror)
    }

    fn pointer(&self) -> String {
        format!(
            "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n",
            self.id, self.size
        )
    }
}
