//! Chooses a model and connects to it.
//!
//! [`Models`] combines the config's providers with the command line's [`ModelFlags`], and resolves a
//! name to `PROVIDER/MODEL`. It hands out a [`Backend`], which sends requests to that model and
//! reports an error as a [`Failure`]. For `-m`, [`Local`] runs the model's server.

mod backend;
mod failure;
mod limits;
mod local;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use reqwest::{Client, Url};
use tokio::sync::watch;
use toolgate_gateway::llm::{Api, Llm, Provider};
use toolgate_gateway::{Gateway, GatewayConfig, Secret, StartError, web};

use crate::transcript::Options;
pub use backend::Backend;
use backend::Known;
pub(crate) use failure::Failure;
pub(crate) use limits::Limits;
pub use local::Load;
use local::{Local, OnStatus};

/// The names of the providers that `-m` and `--model-url` define.
const FILE: &str = "file";
const URL: &str = "url";

/// The command line's flags that choose a model.
#[derive(Default)]
pub struct ModelFlags {
    pub file: Option<PathBuf>,
    pub server: Option<PathBuf>,
    pub server_args: Vec<OsString>,
    pub url: Option<String>,
    pub key: Option<String>,
    pub name: Option<String>,
    pub api: Option<Api>,
    pub context_tokens: Option<u32>,
}

pub struct Models {
    llm: Llm,
    /// The model that the flags chose. It overrides every agent's own model.
    from_flags: Option<String>,
    of_agents: BTreeMap<Option<String>, String>,
    main_agent: Option<String>,
    local: Option<Local>,
    /// One client for each provider, cached because making a client reads the machine's certificates.
    clients: Mutex<BTreeMap<String, Client>>,
    /// By `PROVIDER/MODEL`.
    known: Mutex<BTreeMap<String, Arc<Mutex<Known>>>>,
}

impl Models {
    /// Also adds the model's key to the secrets in `config`.
    pub fn new(flags: ModelFlags, config: &mut GatewayConfig) -> Result<Self, StartError> {
        let agents = std::iter::once(&config.main).chain(&config.others);
        let mut models = Self {
            llm: config.llm.clone(),
            from_flags: None,
            of_agents: agents
                .filter_map(|agent| Some((agent.name.clone(), agent.model.clone()?)))
                .collect(),
            main_agent: config.main.name.clone(),
            local: None,
            clients: Mutex::default(),
            known: Mutex::default(),
        };
        let (name, api) =
            (flags.name.filter(|name| !name.is_empty()), flags.api.unwrap_or_default());
        let key = flags.key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        config.secrets.extend(
            key.iter().map(|key| Secret::new("model key", key)).filter(Secret::is_distinctive),
        );
        if let Some(file) = flags.file {
            let local = Local::new(&file, flags.server, flags.server_args)?;
            models.from_flags = Some(format!("{FILE}/{}", local.name));
            let provider = Provider {
                api,
                key: Some(local.key.clone()),
                models: vec![local.name.clone()],
                ..Provider::default()
            };
            models.llm.providers.insert(FILE.into(), provider);
            models.local = Some(local);
        } else if let Some(url) = flags.url {
            let provider = Provider::at(&url, api)
                .map_err(|why| StartError::new(format!("--model-url: {why}")))?;
            models.llm.providers.insert(URL.into(), Provider { key, ..provider });
            models.from_flags = Some(format!("{URL}/{}", name.unwrap_or_default()));
        } else if let Some(name) = name {
            let choice = models.resolve(&name)?;
            if let Some(provider) = models.llm.providers.get_mut(split(&choice).0) {
                (provider.api, provider.key) =
                    (flags.api.unwrap_or(provider.api), key.or(provider.key.take()));
            }
            models.from_flags = Some(choice);
        }
        for provider in models.llm.providers.values_mut() {
            provider.context_tokens = flags.context_tokens.or(provider.context_tokens);
        }
        Ok(models)
    }

    pub(crate) fn start_local(&mut self, gateway: &Gateway) -> Result<(), StartError> {
        self.local.as_mut().map_or(Ok(()), |local| local.start(gateway))
    }

    /// Whether a flag or the config names a model. A provider's key alone does not count.
    pub fn has_default(&self) -> bool {
        self.from_flags.is_some() || !self.of_agents.is_empty()
    }

    /// Whether requests to `/v1` would be sent on with one of the user's provider keys.
    pub fn uses_provider_key(&self) -> bool {
        let has_key = |choice: &String| {
            self.llm
                .providers
                .get(split(choice).0)
                .is_some_and(|it| it.credentials().next().is_some())
        };
        self.local.is_none() && self.from_flags.iter().chain(self.of_agents.values()).any(has_key)
    }

    pub fn has_providers(&self) -> bool {
        !self.llm.providers.is_empty()
    }

    /// The loading state of the server that `-m` starts.
    pub fn load(&self) -> Option<watch::Receiver<Load>> {
        self.local.as_ref().map(Local::load)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.local.iter().flat_map(|local| local.warning.clone()).collect()
    }

    /// Expands `name` to `PROVIDER/MODEL`. The provider may be left out where it can be inferred.
    pub fn resolve(&self, name: &str) -> Result<String, StartError> {
        let providers = &self.llm.providers;
        let prefix = name.split_once('/').map(|(prefix, _)| prefix);
        let listing = providers.iter().find(|(_, it)| it.models.iter().any(|model| model == name));
        let provider = match (prefix, listing) {
            (Some(prefix), _) if providers.contains_key(prefix) => return Ok(name.into()),
            (Some(prefix), _) if self.llm.names(prefix) => prefix,
            (_, Some((provider, _))) => provider,
            _ if providers.contains_key(URL) => URL,
            (Some(prefix), _) => return Err(self.llm.lacks(prefix)),
            _ if name.starts_with("claude") => "anthropic",
            _ if name.starts_with("gpt") && !name.contains("oss") => "openai",
            _ if providers.len() == 1 && self.llm.unavailable.is_empty() => {
                providers.keys().next().expect("there is one")
            }
            _ => {
                let error = StartError::new(format!("whose model is {name:.100}?"));
                return Err(error.hint("write PROVIDER/MODEL, or pass --model-url"));
            }
        };
        match providers.contains_key(provider) {
            true => Ok(format!("{provider}/{name}")),
            false => Err(self.llm.lacks(provider)),
        }
    }

    /// The model to use: the conversation's own, else the one from the flags, else the agent's.
    pub fn choice(&self, options: &Options) -> Result<String, StartError> {
        let of_agent = || self.of_agents.get(&options.agent.clone().or(self.main_agent.clone()));
        // A stored conversation may name a provider that only an earlier start's flags defined.
        let is_gone = |choice: &str| {
            [FILE, URL].contains(&split(choice).0)
                && !self.llm.providers.contains_key(split(choice).0)
        };
        let own = options.model.as_ref().filter(|choice| !is_gone(choice));
        let choice = own.or(self.from_flags.as_ref()).or_else(of_agent).ok_or_else(|| {
            StartError::new("no model is chosen")
                .hint("pass -m FILE.gguf, --model-url URL, or --model PROVIDER/MODEL")
        })?;
        match self.llm.providers.contains_key(split(choice).0) {
            true => Ok(choice.clone()),
            false => Err(self.llm.lacks(split(choice).0)),
        }
    }

    /// Waits for a model that is loading, and reports the progress to `on_status`.
    pub async fn backend(
        &self,
        options: &Options,
        on_status: &OnStatus<'_>,
    ) -> Result<Backend, StartError> {
        let choice = self.choice(options)?;
        let mut backend = self.connect(split(&choice).0, on_status).await?;
        backend.model = match split(&choice).1 {
            // A server with a single model either lists that model or accepts any name.
            "" => backend
                .list()
                .await
                .unwrap_or_default()
                .into_iter()
                .next()
                .unwrap_or_else(|| "default".into()),
            model => model.into(),
        };
        backend.known = self.known.lock().entry(backend.full_name()).or_default().clone();
        Ok(backend)
    }

    /// Each provider, with its models or why they are not known.
    pub async fn catalog(&self) -> Vec<(String, Result<Vec<String>, String>)> {
        join_all(self.llm.providers.iter().map(async |(name, provider)| {
            let ask = async {
                self.connect(name, &drop).await.map_err(|why| why.to_string())?.list().await
            };
            (
                name.clone(),
                if provider.models.is_empty() { ask.await } else { Ok(provider.models.clone()) },
            )
        }))
        .await
    }

    async fn connect(&self, name: &str, on_status: &OnStatus<'_>) -> Result<Backend, StartError> {
        let mut provider =
            self.llm.providers.get(name).ok_or_else(|| self.llm.lacks(name))?.clone();
        if let Some(local) = self.local.as_ref().filter(|_| name == FILE) {
            provider.base_url = local.ready(on_status).await?;
        }
        let mut clients = self.clients.lock();
        if !clients.contains_key(name) {
            let failed = |cause: String| StartError::new(format!("the provider {name}: {cause}"));
            let url = Url::parse(&provider.base_url).map_err(|cause| failed(cause.to_string()))?;
            clients.insert(
                name.into(),
                web::client_for(&url).map_err(|cause| failed(web::causes(&cause)))?,
            );
        }
        Ok(Backend {
            name: name.into(),
            model: String::new(),
            client: clients[name].clone(),
            provider,
            known: Arc::default(),
        })
    }

    /// The name to display. It leaves out `file` and `url`, which are not names that the user chose.
    pub fn label(&self, choice: &str) -> String {
        match split(choice) {
            (URL, "") => {
                self.llm.providers.get(URL).map(|it| it.base_url.clone()).unwrap_or_default()
            }
            (FILE | URL, model) => model.into(),
            _ => choice.into(),
        }
    }
}

fn split(choice: &str) -> (&str, &str) {
    choice.split_once('/').unwrap_or((choice, ""))
}
