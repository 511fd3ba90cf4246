//! Resolves the paths that callers write, and builds the errors about them.
//!
//! A [`Folder`] resolves a caller's path to a [`Target`]. The target keeps the caller's spelling,
//! for use in a [`Failure`]. If the path does not exist, [`near_miss`] looks for the one that was meant.

pub(crate) mod near_miss;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use toolgate_protocol::call::{ErrorKind, Failure, Obstacle};
use toolgate_protocol::relative::abridge;
pub(crate) use toolgate_protocol::relative::spell;

use crate::users::User;

/// The most bytes of a caller's path that an error repeats.
const MAX_QUOTED: usize = 512;
/// The kernel's own limit on a path.
const PATH_MAX: usize = 4096;

/// A working directory: what relative paths and `~` mean, and who opens them.
#[derive(Clone)]
pub(crate) struct Folder {
    path: PathBuf,
    home: Option<PathBuf>,
    /// `None` is the worker's own user.
    user: Option<Arc<User>>,
}

/// A path, both as the caller wrote it and as the kernel needs it.
pub(crate) struct Target<'a> {
    pub(crate) name: &'a str,
    pub(crate) path: PathBuf,
    working_directory: &'a Path,
}

impl Folder {
    pub(crate) fn new(path: PathBuf, home: Option<PathBuf>) -> Self {
        Self { path, home, user: None }
    }

    pub(crate) fn for_user(&self, user: Option<User>) -> Self {
        let own_home = user.as_ref().and_then(|user| Some(user.account.as_ref()?.home.clone()));
        Self {
            path: self.path.clone(),
            home: own_home.or(self.home.clone()),
            user: user.map(Arc::new),
        }
    }

    pub(crate) fn user(&self) -> Option<&User> {
        self.user.as_deref()
    }

    /// Blocks until `work` is done.
    pub(crate) fn as_user<T: Send>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send,
    ) -> Result<T, Failure> {
        let Some(user) = &self.user else { return work() };
        user.run(work).map_err(|cause| {
            Failure::new(format!("cannot act as that user: {}", plainly(&cause)))
        })?
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn enter(&self, name: &str) -> Result<Self, Failure> {
        let target = self.resolve(name);
        // The trailing dot makes the kernel check that the path is a folder that we may enter.
        fs::metadata(target.path.join("."))
            .and_then(|_| target.tidy())
            .map(|path| Self { path, home: self.home.clone(), user: self.user.clone() })
            .map_err(|cause| target.failure("use the working directory", &cause))
    }

    pub(crate) fn resolve<'a>(&'a self, name: &'a str) -> Target<'a> {
        let (base, rest) = match (&self.home, name.strip_prefix('~')) {
            (Some(home), Some(rest)) if rest.is_empty() || rest.starts_with('/') => {
                (home, rest.trim_start_matches('/'))
            }
            _ => (&self.path, name),
        };
        let mut path = base.join(rest);
        if rest.contains("\\x") && path.symlink_metadata().is_err() {
            path = base.join(unspell(rest));
        }
        Target { name, path, working_directory: &self.path }
    }
}

impl Target<'_> {
    /// The path without `.` and `..`. Links are kept unless a `..` depends on them.
    pub(crate) fn tidy(&self) -> io::Result<PathBuf> {
        if self.path.iter().any(|part| part == "..") {
            self.path.canonicalize()
        } else {
            Ok(self.path.components().collect())
        }
    }

    pub(crate) fn refusal(&self, verb: &str, why: impl std::fmt::Display) -> Failure {
        Failure::new(format!("cannot {verb} {}: {why}", abridge(self.name, MAX_QUOTED)))
    }

    pub(crate) fn failure(&self, verb: &str, cause: &io::Error) -> Failure {
        let path = spell(&self.path);
        let (why, obstacle) = match cause.kind() {
            _ if self.is_hidden() => ("it is hidden".to_owned(), Some(Obstacle::Hidden)),
            io::ErrorKind::NotFound => {
                let advice = near_miss::advice(&self.path, self.working_directory);
                let advice = advice.map(|advice| format!(". {advice}")).unwrap_or_default();
                (plainly(cause) + &advice, Some(Obstacle::Missing { path }))
            }
            io::ErrorKind::ReadOnlyFilesystem => {
                (plainly(cause), Some(Obstacle::ReadOnly { path }))
            }
            io::ErrorKind::PermissionDenied => (plainly(cause), Some(Obstacle::Denied)),
            _ => (plainly(cause), None),
        };
        Failure { obstacle, kind: ErrorKind::of(cause), ..self.refusal(verb, why) }
    }

    pub(crate) fn is_hidden(&self) -> bool {
        // Asking about each ancestor of a huge path would take quadratic time.
        self.path.as_os_str().len() < PATH_MAX
            && self.path.ancestors().any(toolgate_jail::is_hidden)
    }
}

/// An error without the "(os error 2)" that means nothing to a reader.
pub(crate) fn plainly(cause: &io::Error) -> String {
    let text = cause.to_string();
    text.split(" (os error").next().unwrap_or_default().to_owned()
}

fn unspell(text: &str) -> OsString {
    let mut pieces = text.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let byte = piece.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.filter(|byte| !byte.is_ascii() || byte.is_ascii_control()) {
            Some(byte) => bytes.extend([&[byte], &piece.as_bytes()[2..]].concat()),
            None => bytes.extend([b"\\x", piece.as_bytes()].concat()),
        }
    }
    OsString::from_vec(bytes)
}
