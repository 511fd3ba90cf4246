//! The arguments of the tools that search by glob and by pattern.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Access, Arguments, BuiltIn};

/// List files under a folder, optionally by glob. Skips what git ignores.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FileGlobSearch {
    /// The folder to search
    pub(crate) path: String,
    /// Glob to match, such as *.rs or src/**/*.ts
    pub(crate) include: Option<String>,
    /// Glob to leave out
    pub(crate) exclude: Option<String>,
    /// What to list (default file)
    #[schemars(extend("enum" = ["file", "dir", "all"]))]
    pub(crate) r#type: Option<String>,
    /// 1 lists only the folder's own entries
    pub(crate) max_depth: Option<i64>,
    /// Most results, up to 100
    pub(crate) limit: Option<i64>,
}

impl BuiltIn for FileGlobSearch {
    const NAME: &str = "file_glob_search";
    const DISPLAY_NAME: &str = "File search";
    const ACCESS: Access = Access::Read;

    fn into_arguments(self) -> Arguments {
        Arguments::Glob(self)
    }
}

/// Find lines that match a regular expression, in a file or folder. Skips what git ignores.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct GrepSearch {
    /// The file or folder to search
    pub(crate) path: String,
    /// A JavaScript-style regular expression
    pub(crate) pattern: String,
    /// Glob of files to search, such as *.py
    pub(crate) include: Option<String>,
    /// Glob of files to leave out
    pub(crate) exclude: Option<String>,
    /// Show line numbers
    #[serde(default)]
    pub(crate) return_line_numbers: bool,
    /// Take the pattern as plain text
    #[serde(default)]
    pub(crate) literal: bool,
    /// Match upper and lower case alike
    #[serde(default)]
    pub(crate) ignore_case: bool,
    /// Lines to show around each match
    pub(crate) context_lines: Option<i64>,
    /// Matches to skip, to get the next page
    pub(crate) offset: Option<i64>,
}

impl BuiltIn for GrepSearch {
    const NAME: &str = "grep_search";
    const DISPLAY_NAME: &str = "Grep search";
    const ACCESS: Access = Access::Read;

    fn into_arguments(self) -> Arguments {
        Arguments::Grep(self)
    }
}
