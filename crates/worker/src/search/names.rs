//! [`Names`] counts paths for a note, and spells out the first few.

use std::fmt::{self, Display};
use std::path::Path;

use crate::paths::spell;

const MAX_NAMED: usize = 5;

#[derive(Default)]
pub(super) struct Names {
    first: Vec<String>,
    count: usize,
}

impl Names {
    pub(super) fn add(&mut self, path: &Path, is_folder: bool) {
        self.count += 1;
        if self.first.len() < MAX_NAMED {
            self.first.push(spell(path) + if is_folder { "/" } else { "" });
        }
    }
}

impl Display for Names {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}", self.first.join(", "))?;
        match self.count - self.first.len() {
            0 => Ok(()),
            more => write!(out, " and {more} more"),
        }
    }
}
