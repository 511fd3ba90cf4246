//! Merges the user's settings for a plugin over the defaults in its [`Manifest`], checks the result, and
//! so makes a [`ConfiguredTool`].

use serde::Deserialize;
use serde_json::Value;

use super::manifest::Manifest;
use crate::base::error::StartError;
use crate::base::secrets::Redactor;
use crate::config::merge::merge;
use crate::config::syntax::Key;
use crate::model::plugin::{CommandList, ConfiguredTool, Hosting};

/// toolgate's own keys in every plugin's config.
const LISTS: [&str; 3] = ["allowedCommands", "deniedCommands", "denyCommands"];

/// A problem in a plugin's config, and the path of keys that leads to it.
pub(crate) struct InvalidSetting {
    pub(crate) path: Vec<String>,
    pub(crate) problem: String,
}

impl Manifest {
    /// The outer error is the manifest's fault. The inner one is the user's, in one of the `layers`.
    pub(crate) fn configure(
        &self,
        name: &str,
        layers: &[&Value],
    ) -> Result<Result<ConfiguredTool, InvalidSetting>, StartError> {
        if let Some(why) = self.obstacle() {
            return Err(StartError::new(format!(
                "the plugin {} cannot run in toolgate: {why}",
                self.plugin.name
            )));
        }
        let mut config: Value =
            self.source.typed(&Key::default().field("defaultConfig"), &self.default_config)?;
        layers.iter().for_each(|layer| merge(&mut config, layer));
        let (allowed, denied) = match command_lists(&config, self.plugin.is_beige) {
            Ok([allowed, one, other]) => {
                (allowed, one.into_iter().chain(other).flatten().collect())
            }
            Err(invalid) => return Ok(Err(invalid)),
        };
        let tool = ConfiguredTool {
            name: name.into(),
            plugin: self.plugin.clone(),
            config,
            allowed,
            denied,
            hosting: self.plugin.is_beige.then(Hosting::default),
        };
        self.check_templates(&tool)?;
        Ok(self.check_schema(&tool)?.map_or(Ok(tool), Err))
    }

    fn check_templates(&self, tool: &ConfiguredTool) -> Result<(), StartError> {
        let key = Key::default().field("tools").field(&tool.name);
        let written = &self.source.tree["tools"][&tool.name];
        self.source.expand(&key, written, &|name| tool.look_up(name)).map(drop)
    }

    fn check_schema(&self, tool: &ConfiguredTool) -> Result<Option<InvalidSetting>, StartError> {
        let Some(schema) = &self.config_schema else { return Ok(None) };
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        // A `$ref` must not lead to the host's files.
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        let schema_uri = "urn:toolgate:config";
        let invalid = |cause| {
            self.source.error(&Key::default().field("configSchema"), format_args!("{cause:#}"))
        };
        compiler.add_resource(schema_uri, schema.clone()).map_err(invalid)?;
        let compiled = compiler.compile(schema_uri, &mut schemas).map_err(invalid)?;
        let mut own = tool.config.clone();
        own.as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, _| !LISTS.contains(&&**name)));
        let Err(mut error) = schemas.validate(&own, compiled) else {
            return Ok(None);
        };
        while !error.causes.is_empty() {
            error = error.causes.swap_remove(0);
        }
        let mut path: Vec<String> =
            error.instance_location.to_string().split('/').skip(1).map(Into::into).collect();
        if let boon::ErrorKind::AdditionalProperties { got } = &error.kind {
            path.extend(got.first().map(|name| name.to_string()));
        }
        let redactor = Redactor::new(tool.secrets());
        Ok(Some(InvalidSetting { path, problem: redactor.redact(&error.kind.to_string()).into() }))
    }
}

/// Parses the settings that [`LISTS`] names, in that order. Beige's plugins also take a lone command for a list.
fn command_lists(
    config: &Value,
    takes_one: bool,
) -> Result<[Option<CommandList>; 3], InvalidSetting> {
    let [allowed, one, other] = LISTS.map(|name| {
        let lone = config[name]
            .as_str()
            .filter(|_| takes_one)
            .map(|command| Some(vec![command.to_owned()]));
        let listed = lone.or_else(|| Option::<Vec<String>>::deserialize(&config[name]).ok());
        let listed =
            listed.filter(|all| all.iter().flatten().all(|entry| !entry.trim().is_empty()));
        let split = |entry: String| entry.split_whitespace().map(Into::into).collect();
        let problem = "expected a list of commands, such as [\"pr list\"]".into();
        let listed = listed.ok_or(InvalidSetting { path: vec![name.into()], problem });
        listed.map(|all| all.map(|all| all.into_iter().map(split).collect()))
    });
    Ok([allowed?, one?, other?])
}
