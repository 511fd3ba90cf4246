use std::fmt::Write;

use schemars::JsonSchema;
use serde::Deserialize;
use toolgate_protocol::call::{Entry, Glob, Grep, Listing, Matches, Scope};

use super::{Access, BuiltIn, Context, positive};
use crate::call::{ListedPath, Reply, ToolError};

const MAX_PATHS: usize = 100;
const MAX_CONTEXT_LINES: usize = 100;

/// List files under a folder, optionally by glob. Skips what git ignores.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FileGlobSearch {
    /// The folder to search
    path: String,
    /// Glob to match, such as *.rs or src/**/*.ts
    include: Option<String>,
    /// Glob to leave out
    exclude: Option<String>,
    /// What to list (default file)
    #[schemars(extend("enum" = ["file", "dir", "all"]))]
    r#type: Option<String>,
    /// 1 lists only the folder's own entries
    max_depth: Option<i64>,
    /// Most results, up to 100
    limit: Option<i64>,
}

impl BuiltIn for FileGlobSearch {
    const NAME: &str = "file_glob_search";
    const DISPLAY_NAME: &str = "File search";
    const ACCESS: Access = Access::Read;

    async fn run(self, context: Context) -> Result<Reply, ToolError> {
        let (files, folders) = match self.r#type.as_deref() {
            None | Some("file" | "") => (true, false),
            Some("dir") => (false, true),
            Some("all") => (true, true),
            Some(other) => {
                return Err(ToolError::new(format!("invalid type: {other}. Use file, dir or all")));
            }
        };
        let scope = Scope { path: self.path, include: self.include, exclude: self.exclude };
        let limit = positive(self.limit).unwrap_or(MAX_PATHS).min(MAX_PATHS);
        let glob = Glob { scope, files, folders, max_depth: positive(self.max_depth), limit };
        let Listing { base, entries, total } = context.ask(glob).await?;

        let line = |entry: &Entry| entry.path.clone() + if entry.is_folder { "/\n" } else { "\n" };
        let text = entries.iter().map(line).collect::<String>() + &footer(total);
        let listed = |Entry { path, is_folder }| ListedPath {
            path,
            r#type: if is_folder { "dir" } else { "file" },
        };
        let entries = entries.into_iter().map(listed).collect();
        Ok(Reply::Listing { plain_text_response: text, entries, base })
    }
}

/// Find lines that match a regular expression, in a file or folder. Skips what git ignores.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GrepSearch {
    /// The file or folder to search
    path: String,
    /// A JavaScript-style regular expression
    pattern: String,
    /// Glob of files to search, such as *.py
    include: Option<String>,
    /// Glob of files to leave out
    exclude: Option<String>,
    /// Show line numbers
    #[serde(default)]
    return_line_numbers: bool,
    /// Take the pattern as plain text
    #[serde(default)]
    literal: bool,
    /// Match upper and lower case alike
    #[serde(default)]
    ignore_case: bool,
    /// Lines to show around each match
    context_lines: Option<i64>,
    /// Matches to skip, to get the next page
    offset: Option<i64>,
}

impl BuiltIn for GrepSearch {
    const NAME: &str = "grep_search";
    const DISPLAY_NAME: &str = "Grep search";
    const ACCESS: Access = Access::Read;

    async fn run(self, context: Context) -> Result<Reply, ToolError> {
        let offset = positive(self.offset).unwrap_or(0);
        let grep = Grep {
            scope: Scope { path: self.path, include: self.include, exclude: self.exclude },
            pattern: self.pattern,
            literal: self.literal,
            ignore_case: self.ignore_case,
            numbered: self.return_line_numbers,
            context: positive(self.context_lines).unwrap_or(0).min(MAX_CONTEXT_LINES),
            offset,
        };
        let Matches { mut text, count, more, unfinished } = context.ask(grep).await?;
        text += &footer(count);
        if more {
            let next = offset.saturating_add(count);
            let _ = writeln!(text, "Continue with offset={next} and the same search arguments.");
        }
        for file in unfinished {
            let _ = writeln!(text, "[not searched to its end: {file}]");
        }
        Ok(Reply::text(text))
    }
}

fn footer(total: u64) -> String {
    format!("\n---\nTotal matches: {total}\n")
}
