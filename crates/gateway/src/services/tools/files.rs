//! Reads, writes and edits a file in the runtime.

use base64::prelude::{BASE64_STANDARD, Engine};
use toolgate_protocol::call::{Edit, ReadLines, Write, Written};

use super::Context;
use crate::base::error::ToolError;
use crate::model::call::Reply;
use crate::model::image::{self, MAX_SIZE as MAX_IMAGE_SIZE};
use crate::model::tools::files::{EditFile, WriteFile};

const MAX_EDITS: usize = 1000;

pub(super) async fn read(lines: ReadLines, context: Context) -> Result<Reply, ToolError> {
    let (path, first) = (lines.path.clone(), lines.first);
    if let Some(last) = lines.last.filter(|&last| last < first) {
        return Err(ToolError::new(format!("end_line {last} is before start_line {first}")));
    }
    let read_bytes = || context.runtime.read_bytes(&context.operation, &path, &context.memory);
    if context.wants_bytes {
        let bytes = read_bytes().await?;
        return Ok(Reply::Bytes {
            base64: BASE64_STANDARD.encode(&bytes),
            size_bytes: bytes.len(),
        });
    }
    let text = context.perform(lines).await;
    if text.is_err()
        && context.wants_images
        && let Ok(bytes) = read_bytes().await
        && let Some(mime_type) = image::media_type(&bytes)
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

pub(super) async fn write(arguments: WriteFile, context: Context) -> Result<Reply, ToolError> {
    let (path, bytes) = (arguments.path.clone(), arguments.content.len());
    let Written { note } = context.perform(Write::from(arguments)).await?;
    Ok(Reply::Written {
        result: "file written successfully",
        path,
        bytes,
        note,
        warning: warning(&context),
    })
}

pub(super) async fn edit(arguments: EditFile, context: Context) -> Result<Reply, ToolError> {
    let (path, edits_applied) = (arguments.path.clone(), arguments.edits.len());
    if !(1..=MAX_EDITS).contains(&edits_applied) {
        return Err(ToolError::new(format!("edits must hold 1 to {MAX_EDITS} replacements")));
    }
    let Written { note } = context.perform(Edit::from(arguments)).await?;
    Ok(Reply::Edited {
        result: "file edited successfully",
        path,
        edits_applied,
        note,
        warning: warning(&context),
    })
}

fn warning(context: &Context) -> Option<String> {
    let warnings = context.runtime.take_warnings(context.operation.call.number());
    (!warnings.is_empty()).then(|| warnings.join("\n"))
}
