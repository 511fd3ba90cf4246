use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_protocol::call::{DryRun, Edit, ReadBytes, ReadLines, Replacement, Write};

use super::{Access, BuiltIn, Context, positive};
use crate::call::{Reply, ToolError};

const MAX_IMAGE_SIZE: usize = 5 << 20;
const MAX_EDITS: usize = 1000;

/// Read a text file, or some of its lines.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadFile {
    /// The file to read
    path: String,
    /// First line, counted from 1
    start_line: Option<i64>,
    /// Last line, inclusive
    end_line: Option<i64>,
    /// Put each line's number before it
    #[serde(default)]
    append_loc: bool,
}

impl BuiltIn for ReadFile {
    const NAME: &str = "read_file";
    const DISPLAY_NAME: &str = "Read file";
    const FAMILY: &str = "read";
    const ACCESS: Access = Access::Read;

    async fn run(self, context: Context) -> Result<Reply, ToolError> {
        let (first, last) = (positive(self.start_line).unwrap_or(1), positive(self.end_line));
        if let Some(last) = last.filter(|&last| last < first) {
            return Err(ToolError::new(format!("end_line {last} is before start_line {first}")));
        }
        let (path, numbered, resume_with) = (self.path, self.append_loc, "start_line".into());
        read(ReadLines { path, first, last, numbered, resume_with }, context).await
    }
}

pub(super) async fn read(lines: ReadLines, context: Context) -> Result<Reply, ToolError> {
    if context.wants_bytes {
        let bytes = context.ask(ReadBytes { path: lines.path }).await?;
        return Ok(Reply::Bytes {
            base64: BASE64_STANDARD.encode(&bytes),
            size_bytes: bytes.len(),
        });
    }
    let (Context { runtime, setting, wants_images, .. }, path) = (context, lines.path.clone());
    let text = runtime.ask(setting.clone(), lines).await;
    if text.is_err()
        && wants_images
        && let Ok(bytes) = runtime.ask(setting, ReadBytes { path }).await
        && let Some(mime_type) = image_type(&bytes)
    {
        return match bytes.len() {
            ..=MAX_IMAGE_SIZE => {
                Ok(Reply::Image { mime_type, base64: BASE64_STANDARD.encode(&bytes) })
            }
            size => Err(ToolError::new(format!(
                "the image has {size} bytes, past the limit of {MAX_IMAGE_SIZE}; scale it down"
            ))),
        };
    }
    text.map(Reply::text)
}

/// The kinds that models take.
fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xFF, 0xD8, 0xFF, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}

/// Create a file, or replace all of its content. Makes missing folders.
#[derive(Deserialize, JsonSchema)]
pub(super) struct WriteFile {
    /// The file to write
    path: String,
    /// The whole new content
    content: String,
}

impl BuiltIn for WriteFile {
    const NAME: &str = "write_file";
    const DISPLAY_NAME: &str = "Write file";
    const FAMILY: &str = "write";
    const ACCESS: Access = Access::Write;

    async fn run(self, context: Context) -> Result<Reply, ToolError> {
        let (path, bytes) = (self.path.clone(), self.content.len());
        context.ask(Write::from(self)).await?;
        Ok(Reply::Written { result: "file written successfully", path, bytes })
    }

    fn dry_run(self) -> Option<DryRun> {
        Some(DryRun::Write(self.into()))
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
pub(super) struct EditFile {
    /// The file to edit
    pub(super) path: String,
    /// Replacements that do not overlap
    pub(super) edits: Vec<TextEdit>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(expecting = "an object with old_text and new_text")]
pub(super) struct TextEdit {
    /// The exact text to find
    pub(super) old_text: String,
    /// The text to put in its place
    pub(super) new_text: String,
}

impl BuiltIn for EditFile {
    const NAME: &str = "edit_file";
    const DISPLAY_NAME: &str = "Edit file";
    const FAMILY: &str = "patch";
    const ACCESS: Access = Access::Write;

    async fn run(self, context: Context) -> Result<Reply, ToolError> {
        let (path, edits_applied) = (self.path.clone(), self.edits.len());
        if !(1..=MAX_EDITS).contains(&edits_applied) {
            return Err(ToolError::new(format!("edits must hold 1 to {MAX_EDITS} replacements")));
        }
        context.ask(Edit::from(self)).await?;
        Ok(Reply::Edited { result: "file edited successfully", path, edits_applied })
    }

    fn dry_run(self) -> Option<DryRun> {
        Some(DryRun::Edit(self.into()))
    }
}

impl From<EditFile> for Edit {
    fn from(EditFile { path, edits }: EditFile) -> Self {
        let replacement = |edit: TextEdit| Replacement { old: edit.old_text, new: edit.new_text };
        Self { path, replacements: edits.into_iter().map(replacement).collect() }
    }
}
