//! Checks the config's `llm` and `model` sections, and turns the providers into an [`Llm`].

use std::collections::BTreeMap;

use hyper::header::{HeaderName, HeaderValue};

use super::file;
use super::resolve::Section;
use crate::base::error::StartError;
use crate::model::llm::{Llm, Provider};

impl Section<'_> {
    pub(super) fn llm(
        &self,
        llm: file::Llm,
        unavailable: BTreeMap<String, StartError>,
    ) -> Result<Llm, StartError> {
        let provider = |(name, provider): (String, _)| {
            let at = self.field("providers").field(&name);
            match name.is_empty() || name.contains('/') {
                true => Err(at.error("a provider's name may hold no /, and may not be empty")),
                false => at.provider(&name, provider).map(|provider| (name, provider)),
            }
        };
        let providers = llm.providers.into_iter().map(provider).collect::<Result<_, _>>()?;
        Ok(Llm { providers, unavailable, max_turns: llm.max_turns.map(Into::into) })
    }

    fn provider(&self, name: &str, written: file::Provider) -> Result<Provider, StartError> {
        let known = Provider::well_known(name).transpose().map_err(|why| self.error(why))?;
        let api = written.api.or(known.as_ref().map(|known| known.api)).unwrap_or_default();
        let located = match (written.base_url, known) {
            // A provider with its own `baseUrl` does not get the key in `NAME_API_KEY`, which is meant
            // for the well-known URL.
            (Some(url), _) => {
                Provider::at(&url, api).map_err(|why| self.field("baseUrl").error(why))?
            }
            (None, Some(known)) => Provider { api, ..known },
            (None, None) => return Err(self.error("it has no baseUrl")),
        };
        let key = written.api_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let is_invalid = |(name, value): &(&String, &String)| {
            HeaderName::try_from(*name).is_err() || HeaderValue::try_from(*value).is_err()
        };
        if let Some((name, _)) = written.headers.iter().find(is_invalid) {
            return Err(self.field("headers").field(name).error("HTTP allows no such header"));
        }
        Ok(Provider {
            is_bearer: located.is_bearer && key.is_none(),
            headers: written.headers,
            key: key.or(located.key.clone()),
            models: written.models,
            max_tokens: written.max_tokens.map(Into::into),
            context_tokens: written.context_tokens.map(Into::into),
            extra_body: written.extra_body,
            ..located
        })
    }

    /// Returns the model as `PROVIDER/MODEL`. The provider's key may be missing, since only chat needs
    /// it.
    pub(super) fn model(
        &self,
        model: Option<file::Model>,
        llm: &Llm,
    ) -> Result<Option<String>, StartError> {
        let Some(file::Model { provider, model }) = model else { return Ok(None) };
        if !llm.names(&provider) && !Provider::is_well_known(&provider) {
            let StartError { message, hint, .. } = llm.lacks(&provider);
            return Err(StartError { hint, ..self.field("provider").error(message) });
        }
        Ok(Some(format!("{provider}/{model}")))
    }
}
