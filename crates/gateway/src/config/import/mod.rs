//! Turns another program's settings into a toolgate config.
//!
//! [`import`] reads the other program's file. `beige` and `servers` translate it into a [`Draft`], and note what
//! they cannot carry. Every value passes through `secrets`, which puts a variable in the place of each credential.

mod beige;
mod secrets;
mod servers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::source::Source;
use crate::base::error::StartError;
use crate::base::paths::in_home;

use crate::base::variables::variable;

/// `~/.claude.json` also holds Claude Code's history.
const MAX_SIZE: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Beige,
    Claude,
    Cursor,
    Vscode,
    Codex,
}

pub struct Import {
    /// The file that was read.
    pub file: PathBuf,
    /// The text of the new config.
    pub config: String,
    /// Each section of the new config, with the names in it.
    pub carried: Vec<(String, Vec<String>)>,
    /// Each variable that stands for a credential, with the key at which that credential is in the old file.
    pub variables: BTreeMap<String, String>,
    /// What could not be carried, each with its key in the old file and the reason.
    pub left_out: Vec<String>,
}

/// An import that is under way.
#[derive(Default)]
struct Draft {
    config: Map<String, Value>,
    /// The folder that the old file's relative paths start in.
    folder: PathBuf,
    variables: BTreeMap<String, String>,
    left_out: Vec<String>,
}

pub const ORIGINS: &[&str] = <Origin as strum::VariantNames>::VARIANTS;

/// With no `file`, reads the first of the program's usual files that exists.
pub fn import(origin: Origin, file: Option<&Path>) -> Result<Import, StartError> {
    let (usual, is_usual) = (origin.usual_files(), file.is_none());
    let found = file.map(in_home).or_else(|| usual.iter().find(|path| path.exists()).cloned());
    let file = found.ok_or_else(|| {
        let names = Vec::from_iter(usual.iter().map(|path| path.display().to_string()));
        StartError::new(format!("there is no {}", names.join(" or ")))
            .hint("name the file after --from PROGRAM")
    })?;
    let unread = usual.iter().filter(|path| is_usual && **path != file && path.exists());
    let left_out = Vec::from_iter(unread.map(|path| {
        format!("{}: only one file is read; name this one, and add --print", path.display())
    }));
    let file = std::path::absolute(&file).map_err(StartError::cannot("find", &file))?;
    let (tree, folder) = (read(&file, origin)?, file.with_file_name(""));
    let mut draft = Draft { folder, left_out, ..Draft::default() };
    match origin {
        Origin::Beige => beige::translate(&tree, &mut draft),
        _ => servers::translate(origin, &tree, &mut draft),
    }
    if let Some(skills) = origin.skills_folder() {
        draft.put("skills", "personal", json!({"path": skills}));
    }

    let Draft { config, variables, left_out, .. } = draft;
    if config.is_empty() {
        let reasons: String = left_out.iter().map(|what| format!("\n{what}")).collect();
        return Err(StartError::new(format!(
            "{} has nothing that toolgate can carry{reasons}",
            file.display()
        )));
    }
    let names = |section: &Value| {
        section.as_object().into_iter().flat_map(|all| all.keys().cloned()).collect()
    };
    let carried = config
        .iter()
        .map(|(key, section)| {
            (
                key.clone(),
                names(section.get("providers").filter(|_| key == "llm").unwrap_or(section)),
            )
        })
        .collect();
    let whole = Map::from_iter(
        [("$schema".to_owned(), "./toolgate.schema.json".into())].into_iter().chain(config),
    );
    Ok(Import {
        file,
        config: format!("{:#}\n", Value::Object(whole)),
        carried,
        variables,
        left_out,
    })
}

fn read(file: &Path, origin: Origin) -> Result<Value, StartError> {
    let text = Source::read_text("settings", file, MAX_SIZE)?;
    if origin != Origin::Codex {
        // A large file is plain JSON, which the JSON5 parser would take long over.
        return serde_json::from_str(&text)
            .or_else(|_| Ok(Source::of_text(file.into(), &text)?.tree));
    }
    // The error's own text quotes the line, which may hold a key.
    toml::from_str(&text).map_err(|cause: toml::de::Error| {
        let line = text
            .get(..cause.span().map_or(0, |span| span.start))
            .unwrap_or_default()
            .matches('\n')
            .count()
            + 1;
        StartError::new(format!("{}:{line}: {}", file.display(), cause.message()))
    })
}

impl Origin {
    fn usual_files(self) -> Vec<PathBuf> {
        let in_folder = |name: &str, default: &str, file: &str| {
            in_home(variable(name).as_deref().unwrap_or(default).as_ref()).join(file)
        };
        match self {
            Self::Beige => vec![in_folder("BEIGE_HOME", "~/.beige", "config.json5")],
            Self::Claude => {
                vec![in_folder("CLAUDE_CONFIG_DIR", "~", ".claude.json"), ".mcp.json".into()]
            }
            Self::Cursor => vec![in_home("~/.cursor/mcp.json".as_ref()), ".cursor/mcp.json".into()],
            Self::Vscode => vec![
                in_folder("XDG_CONFIG_HOME", "~/.config", "Code/User/mcp.json"),
                ".vscode/mcp.json".into(),
            ],
            Self::Codex => vec![in_folder("CODEX_HOME", "~/.codex", "config.toml")],
        }
    }

    fn skills_folder(self) -> Option<&'static str> {
        match self {
            Self::Beige => None,
            Self::Claude => Some("~/.claude/skills"),
            Self::Cursor => Some("~/.cursor/skills"),
            Self::Vscode => Some("~/.copilot/skills"),
            Self::Codex => Some("~/.codex/skills"),
        }
        .filter(|folder| {
            let found = toolgate_protocol::skills::find(&in_home(folder.as_ref()));
            found.is_ok_and(|skills| !skills.is_empty())
        })
    }
}

impl Draft {
    fn put(&mut self, section: &str, name: &str, value: Value) {
        self.config.entry(section).or_insert_with(|| json!({}))[name] = value;
    }

    fn has(&self, section: &str, name: &str) -> bool {
        self.config.get(section).is_some_and(|all| all.get(name).is_some())
    }

    fn leave_out(&mut self, key: &str, why: &str) {
        self.left_out.push(format!("{key}: {why}"));
    }

    /// Notes each field of `object` that is not among the `carried`.
    fn leave_out_others(&mut self, key: &str, object: &Value, carried: &[&str]) {
        for (name, _) in fields(object).filter(|(name, _)| !carried.contains(&name.as_str())) {
            self.leave_out(
                format!("{key}.{name}").trim_start_matches('.'),
                "toolgate does not translate this setting",
            );
        }
    }

    /// The new config lies in another folder, so a relative path becomes absolute.
    fn path(&self, path: &str) -> String {
        match path.starts_with(['~', '$']) {
            true => path.into(),
            false => {
                crate::base::paths::without_dots(&self.folder.join(path)).display().to_string()
            }
        }
    }
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}
