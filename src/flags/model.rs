//! The flags that name a model.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use toolgate_chat::ModelFlags;
use toolgate_gateway::llm::Api;

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub(crate) struct ModelArgs {
    /// A GGUF file or a llamafile, to start a model server for
    #[arg(
        short = 'm',
        long,
        env = "TOOLGATE_MODEL_FILE",
        value_name = "FILE",
        conflicts_with = "model_url"
    )]
    model_file: Option<PathBuf>,

    /// That server's program [default: llama-server or llamafile, from PATH]
    #[arg(long, env = "TOOLGATE_MODEL_SERVER", value_name = "PATH")]
    model_server: Option<PathBuf>,

    /// A model server that is running, such as http://127.0.0.1:11434/v1
    #[arg(long, env = "TOOLGATE_MODEL_URL", value_name = "URL")]
    model_url: Option<String>,

    /// The key for it
    #[arg(long, env = "TOOLGATE_MODEL_KEY", value_name = "KEY", hide_env_values = true)]
    model_key: Option<String>,

    /// A model at that URL, or PROVIDER/MODEL, where the provider is openai, anthropic or configured
    #[arg(long, env = "TOOLGATE_MODEL", value_name = "NAME")]
    model: Option<String>,

    /// The API to speak [default: the provider's, or openai-completions]
    #[arg(long, env = "TOOLGATE_MODEL_API", value_name = "API")]
    #[arg(value_parser = PossibleValuesParser::new(Api::NAMES).try_map(|name| name.parse::<Api>()))]
    model_api: Option<Api>,

    /// The size of the model's context [default: what its server says]
    #[arg(long, env = "TOOLGATE_CONTEXT_TOKENS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    context_tokens: Option<u32>,

    /// How often the model is asked for one message [default: 50]
    #[arg(long, env = "TOOLGATE_MAX_TURNS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_turns: Option<u32>,

    /// For the server that -m starts, such as -c 8192
    #[arg(last = true, value_name = "ARGS")]
    server_args: Vec<OsString>,
}

impl ModelArgs {
    pub(crate) fn resolve(mut self) -> Result<(ModelFlags, Option<u32>), &'static str> {
        // In llama.cpp `--model` takes a file, so an existing GGUF file is accepted here too.
        let is_file = |name: &mut String| {
            name.ends_with(".gguf") && self.model_url.is_none() && PathBuf::from(&name).is_file()
        };
        let file = self.model_file.or_else(|| self.model.take_if(is_file).map(Into::into));
        if file.is_none() && !self.server_args.is_empty() {
            return Err("what follows -- is for the server that -m starts, and there is no -m");
        }
        let flags = ModelFlags {
            file,
            server: self.model_server,
            server_args: self.server_args,
            url: self.model_url,
            key: self.model_key,
            name: self.model,
            api: self.model_api,
            context_tokens: self.context_tokens,
        };
        Ok((flags, self.max_turns))
    }
}
