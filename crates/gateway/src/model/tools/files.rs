//! The arguments of the tools that read, write and edit a file.

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_protocol::call::{Edit, ReadLines, Replacement, Write};

use super::{Access, Arguments, BuiltIn, positive};

/// Read a text file, or some of its lines.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ReadFile {
    /// The file to read
    pub(crate) path: String,
    /// First line, counted from 1
    pub(crate) start_line: Option<i64>,
    /// Last line, inclusive
    pub(crate) end_line: Option<i64>,
    /// Put each line's number before it
    #[serde(default)]
    pub(crate) append_loc: bool,
}

impl BuiltIn for ReadFile {
    const NAME: &str = "read_file";
    const DISPLAY_NAME: &str = "Read file";
    const FAMILY: &str = "read";
    const ACCESS: Access = Access::Read;

    fn into_arguments(self) -> Arguments {
        Arguments::Read(ReadLines {
            path: self.path,
            first: positive(self.start_line).unwrap_or(1),
            last: positive(self.end_line),
            numbered: self.append_loc,
            resume_with: "start_line".into(),
        })
    }
}

/// Create a file, or replace all of its content. Makes missing folders.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct WriteFile {
    /// The file to write
    pub(crate) path: String,
    /// The whole new content
    pub(crate) content: String,
}

impl BuiltIn for WriteFile {
    const NAME: &str = "write_file";
    const DISPLAY_NAME: &str = "Write file";
    const FAMILY: &str = "write";
    const ACCESS: Access = Access::Write;

    fn into_arguments(self) -> Arguments {
        Arguments::Write(self)
    }
}

impl From<WriteFile> for Write {
    fn from(WriteFile { path, content }: WriteFile) -> Self {
        Self { path, content: content.into_bytes().into() }
    }
}

/// Replace pieces of text in a file. Each old_text must occur exactly once in the file as it is
/// now.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct EditFile {
    /// The file to edit
    pub(crate) path: String,
    /// Replacements that do not overlap
    pub(crate) edits: Vec<TextEdit>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with old_text and new_text")]
pub(crate) struct TextEdit {
    /// The exact text to find
    pub(crate) old_text: String,
    /// The text to put in its place
    pub(crate) new_text: String,
}

impl BuiltIn for EditFile {
    const NAME: &str = "edit_file";
    const DISPLAY_NAME: &str = "Edit file";
    const FAMILY: &str = "patch";
    const ACCESS: Access = Access::Write;

    fn into_arguments(self) -> Arguments {
        Arguments::Edit(self)
    }
}

impl From<EditFile> for Edit {
    fn from(EditFile { path, edits }: EditFile) -> Self {
        let replacement = |edit: TextEdit| Replacement { old: edit.old_text, new: edit.new_text };
        Self { path, replacements: edits.into_iter().map(replacement).collect() }
    }
}
