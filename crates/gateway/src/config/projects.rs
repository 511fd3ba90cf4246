//! The config's `projects`: the settings of one workspace. [`save`] adds to them, and keeps the file's comments.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstObject, CstRootNode};
use serde_json::Value;

use super::file;
use super::layer::SettingsLayer;
use super::resolve::Section;
use super::source::Source;
use crate::base::error::StartError;
use crate::base::paths::{expand_home, home, in_home, without_dots};
use crate::base::state;
use crate::model::approval::SavedAnswer;
use crate::model::settings::WorkspaceSpec;

/// An error, such as an unset variable, stops only the starts in that project.
#[derive(Default)]
pub(super) struct Projects(Vec<(PathBuf, Result<SettingsLayer, StartError>)>);

/// One value to put in a project's settings.
pub(crate) enum Addition {
    Item { list: &'static [&'static str], value: String },
    Field { object: &'static [&'static str], name: String, value: String },
}

impl Projects {
    pub(super) fn read(at: &Section) -> Result<Self, StartError> {
        let mut all = Vec::new();
        if !at.written.is_null() && !at.written.is_object() {
            return Err(at.error("expected an object, with a folder for each key"));
        }
        for key in at.written.as_object().into_iter().flat_map(|projects| projects.keys()) {
            if !key.starts_with(['/', '~']) {
                return Err(at.field(key).error("expected a folder that starts with / or ~"));
            }
            let (named, real) = (folder(key), WorkspaceSpec::Folder(key.into()).folder());
            // An agent could have made the link, to give one project the settings of another.
            let linked = format!(
                "this leads through a link. If you made that link, write {} instead",
                real.display()
            );
            let layer = if named == real {
                at.field(key).project()
            } else {
                Err(at.field(key).error(&linked))
            };
            all.push((real, layer));
        }
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self(all))
    }

    /// Stacks the projects around `workspace` on `base`, the outermost first.
    pub(super) fn stack_on(
        &self,
        base: SettingsLayer,
        workspace: &WorkspaceSpec,
    ) -> Result<SettingsLayer, StartError> {
        if self.0.is_empty() || matches!(workspace, WorkspaceSpec::None | WorkspaceSpec::Disposable)
        {
            return Ok(base);
        }
        let workspace = workspace.folder();
        let mut around = self.0.iter().filter(|(folder, _)| workspace.starts_with(folder));
        around.try_fold(base, |base, (_, layer)| Ok(base.under(layer.clone()?)))
    }
}

impl Section<'_> {
    fn project(&self) -> Result<SettingsLayer, StartError> {
        let project: file::Project = self.source.typed(&self.key, self.written)?;
        let saved = |families: Vec<String>, lifts_rules| {
            families.into_iter().map(move |family| SavedAnswer { family, lifts_rules })
        };
        Ok(SettingsLayer {
            plugin_configs: self.plugin_configs(project.plugin_configs)?,
            always_allow: saved(project.always_allow, true)
                .chain(saved(project.always_allow_in_chat, false))
                .collect(),
            ..self.shared(project.sandbox, project.network, project.permissions)?
        })
    }
}

/// Follows no link but those on the way to the home.
fn folder(key: &str) -> PathBuf {
    let home = home().and_then(|home| home.canonicalize().ok());
    without_dots(&expand_home(key.as_ref(), home.as_deref()))
}

/// Adds to the settings of `workspace` in the config `file`, which is created if it is missing.
pub(crate) fn save(file: &Path, workspace: &str, additions: &[Addition]) -> Result<(), StartError> {
    let file = in_home(file).canonicalize().unwrap_or(in_home(file));
    let around = file.parent().unwrap_or(&file);
    // Two toolgates may save at once.
    let lock = state::create_private(around).and_then(|()| std::fs::File::open(around));
    let _lock = lock
        .and_then(|lock| lock.lock().map(|()| lock))
        .map_err(StartError::cannot("write", &file))?;
    let source = match file.exists() {
        true => Source::read("config", &file)?,
        false => Source::of_text(file.clone(), "{}\n")?,
    };
    let text = with(&source, workspace, additions).ok_or_else(|| {
        StartError::new(format!("cannot edit {}, so nothing was saved", file.display()))
            .hint("add the setting to `projects` by hand")
    })?;
    let mode = file.metadata().map_or(0o600, |found| found.permissions().mode());
    state::put(&file, Source::of_text(file.clone(), &text).map(|_| text)?.as_bytes(), mode)
}

/// `None` if the file has a syntax that the editor lacks, or a value of the wrong type.
fn with(source: &Source, workspace: &str, additions: &[Addition]) -> Option<String> {
    let root = CstRootNode::parse(source.text(), &ParseOptions::default()).ok()?;
    let mut keys =
        source.tree["projects"].as_object().into_iter().flat_map(|projects| projects.keys());
    let key =
        keys.find(|key| folder(key) == Path::new(workspace)).map_or(workspace, String::as_str);
    let project = root
        .object_value_or_create()?
        .object_value_or_create("projects")?
        .object_value_or_create(key)?;
    let descend = |path: &[&str]| {
        path.iter().try_fold(project.clone(), |object: CstObject, name| {
            object.object_value_or_create(name)
        })
    };
    let literal = |value: &str| value.replace("${", "$${");
    for addition in additions {
        match addition {
            Addition::Item { list, value } => {
                let known =
                    list.iter().fold(&source.tree["projects"][key], |tree, name| &tree[name]);
                let (name, path) = list.split_last()?;
                let (item, written) = match value.parse::<u32>() {
                    Ok(port) => (Value::from(port), port.into()),
                    Err(_) => (literal(value).into(), literal(value).into()),
                };
                if !known.as_array().is_some_and(|items| items.contains(&item)) {
                    descend(path)?.array_value_or_create(name)?.append(written);
                }
            }
            Addition::Field { object, name, value } => match descend(object)?.get(&literal(name)) {
                Some(field) => field.set_value(literal(value).into()),
                None => drop(descend(object)?.append(&literal(name), literal(value).into())),
            },
        }
    }
    Some(root.to_string())
}
