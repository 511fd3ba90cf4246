//! Lists files by glob, and finds lines by pattern. The worker does the searching.

use std::fmt::Write;

use toolgate_protocol::call::{Entry, Glob, Grep, Listing, Matches, Scope};

use super::Context;
use crate::base::error::ToolError;
use crate::model::call::{ListedPath, Reply};
use crate::model::tools::positive;
use crate::model::tools::search::{FileGlobSearch, GrepSearch};

const MAX_PATHS: usize = 100;
const MAX_CONTEXT_LINES: usize = 100;

pub(super) async fn glob(arguments: FileGlobSearch, context: Context) -> Result<Reply, ToolError> {
    let (files, folders) = match arguments.r#type.as_deref() {
        None | Some("file" | "") => (true, false),
        Some("dir") => (false, true),
        Some("all") => (true, true),
        Some(other) => {
            return Err(ToolError::new(format!(
                "invalid type: {other:.100}. Use file, dir or all"
            )));
        }
    };
    let scope =
        Scope { path: arguments.path, include: arguments.include, exclude: arguments.exclude };
    let limit = positive(arguments.limit).unwrap_or(MAX_PATHS).min(MAX_PATHS);
    let glob = Glob { scope, files, folders, max_depth: positive(arguments.max_depth), limit };
    let Listing { base, entries, total, notes } = context.perform(glob).await?;

    let line = |entry: &Entry| entry.path.clone() + if entry.is_folder { "/\n" } else { "\n" };
    let text = entries.iter().map(line).collect::<String>() + &footer(total, &notes);
    let listed = |Entry { path, is_folder }| ListedPath {
        path,
        r#type: if is_folder { "dir" } else { "file" },
    };
    let entries = entries.into_iter().map(listed).collect();
    Ok(Reply::Listing { plain_text_response: text, entries, base })
}

pub(super) async fn grep(arguments: GrepSearch, context: Context) -> Result<Reply, ToolError> {
    let offset = positive(arguments.offset).unwrap_or(0);
    let grep = Grep {
        scope: Scope {
            path: arguments.path,
            include: arguments.include,
            exclude: arguments.exclude,
        },
        pattern: arguments.pattern,
        literal: arguments.literal,
        ignore_case: arguments.ignore_case,
        numbered: arguments.return_line_numbers,
        context: positive(arguments.context_lines).unwrap_or(0).min(MAX_CONTEXT_LINES),
        offset,
    };
    let Matches { mut text, count, more, unfinished, notes } = context.perform(grep).await?;
    text += &footer(count, &notes);
    if more {
        let next = offset.saturating_add(count);
        let _ = writeln!(text, "Continue with offset={next} and the same search arguments.");
    }
    for file in unfinished {
        let _ = writeln!(text, "[not searched to its end: {file}]");
    }
    Ok(Reply::text(text))
}

fn footer(total: u64, notes: &[String]) -> String {
    let notes: String = notes.iter().map(|note| format!("[{note}]\n")).collect();
    format!("\n---\nTotal matches: {total}\n{notes}")
}
