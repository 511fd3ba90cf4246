//! Paths that need not be UTF-8. [`Relative`] holds a path inside the tracked folder as bytes,
//! [`spell`] writes any path as one line of text, and [`abridge`] shortens that text for an error.

use std::ffi::OsStr;
use std::fmt::{self, Display, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A path inside the tracked folder. The empty path is the tracked folder itself. A folder sorts
/// before everything in it.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Relative(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl Relative {
    pub fn join(&self, name: &[u8]) -> Self {
        Self(if self.0.is_empty() { name.into() } else { [&self.0, &b"/"[..], name].concat() })
    }

    /// The parent folder and the file name.
    pub fn split(&self) -> (Self, &[u8]) {
        match self.0.iter().rposition(|&byte| byte == b'/') {
            Some(slash) => (Self(self.0[..slash].into()), &self.0[slash + 1..]),
            None => (Self::default(), &self.0),
        }
    }

    pub fn parts(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|_| !self.0.is_empty())
    }

    /// The folders that contain this path, innermost first. The tracked folder itself is left out.
    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        let slashes = self.0.iter().enumerate().rev().filter(|&(_, &byte)| byte == b'/');
        slashes.map(|(at, _)| Self(self.0[..at].into()))
    }

    /// Whether the path consists only of ordinary names, and so cannot point outside the tracked
    /// folder.
    pub fn is_plain(&self) -> bool {
        let is_name = |part: &[u8]| !matches!(part, b"" | b"." | b"..") && !part.contains(&0);
        !self.0.is_empty() && self.parts().all(is_name)
    }

    pub fn is_in_git(&self) -> bool {
        self.parts().any(|part| part == b".git")
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }
}

impl From<&Path> for Relative {
    fn from(path: &Path) -> Self {
        Self(path.as_os_str().as_bytes().into())
    }
}

impl Display for Relative {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&spell(self.as_path()))
    }
}

/// Writes a path as one line of text that the tools also accept as input. Control characters and
/// bytes that are not UTF-8 become `\xNN`.
pub fn spell(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            if character.is_ascii_control() {
                let _ = write!(text, "\\x{:02X}", character as u32);
            } else {
                text.push(character);
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02X}");
        }
    }
    text
}

/// Shortens text that an error quotes to about `max` bytes. The middle is left out, because a path
/// ends in the file's name and a message ends in the cause.
pub fn abridge(text: &str, max: usize) -> String {
    if text.len() <= max {
        return text.into();
    }
    let (head, tail) =
        (text.floor_char_boundary(max / 2), text.ceil_char_boundary(text.len() - max / 2));
    format!("{}[… {} bytes cut …]{}", &text[..head], tail - head, &text[tail..])
}
