//! Replaces placeholders with secrets in requests, and knows what to take out of replies.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};

use crate::base::keys;
use crate::base::scrubber::Scrubber;
use crate::model::network::SecretSpec;
use crate::model::network::target::Target;

pub(super) struct Credential {
    pub(super) secret: SecretSpec,
    pub(super) placeholder: String,
}

pub(super) struct Credentials {
    pub(super) all: Vec<Credential>,
    scrubber: Scrubber,
}

impl Credentials {
    pub(super) fn new(secrets: &[SecretSpec]) -> Self {
        let credential = |secret: &SecretSpec| Credential {
            secret: secret.clone(),
            placeholder: secret
                .placeholder
                .clone()
                .unwrap_or_else(|| format!("toolgate_secret_{}", keys::generate())),
        };
        let all: Vec<_> = secrets.iter().map(credential).collect();
        let scrubber = Scrubber::new(
            all.iter().map(|known| (known.placeholder.clone(), known.secret.value.clone())),
        );
        Self { all, scrubber }
    }

    pub(super) fn towards(&self, target: &Target) -> impl Iterator<Item = &Credential> {
        self.all.iter().filter(|known| known.secret.covers(target))
    }

    /// `download` is the request's path, if the request only reads. Returns the names of the secrets that were inserted.
    pub(super) fn insert(
        &self,
        target: &Target,
        download: Option<&str>,
        headers: &mut HeaderMap,
    ) -> Vec<&str> {
        let mut used = Vec::new();
        for credential in self.towards(target).filter(|known| known.secret.login.is_none()) {
            let mut is_used = false;
            for header in headers.values_mut() {
                if let Some(real) = header.to_str().ok().and_then(|text| credential.put_into(text))
                {
                    (*header, is_used) = (real, true);
                }
            }
            used.extend(is_used.then_some(&*credential.secret.name));
        }
        let logins = self
            .towards(target)
            .filter_map(|known| Some((&known.secret.name, known.secret.login.as_ref()?)));
        let nearest = logins
            .filter(|(_, login)| download.is_some_and(|path| login.scope.admits("GET", path)))
            .max_by_key(|(_, login)| login.root.len());
        if let Some((name, Ok(header))) = nearest.map(|(name, login)| (name, login.header.parse()))
        {
            headers.insert(AUTHORIZATION, header);
            used.push(name);
        }
        used
    }

    pub(super) fn scrubber(&self) -> Scrubber {
        self.scrubber.clone()
    }
}

impl Credential {
    fn put_into(&self, header: &str) -> Option<HeaderValue> {
        let swap = |text: &str| {
            text.contains(&self.placeholder)
                .then(|| text.replace(&self.placeholder, &self.secret.value))
        };
        let in_basic_auth = || {
            let (scheme, pair) = header.split_once(' ')?;
            let pair = BASE64_STANDARD.decode(pair.trim()).ok()?;
            let real = BASE64_STANDARD.encode(swap(str::from_utf8(&pair).ok()?)?);
            scheme.eq_ignore_ascii_case("basic").then(|| format!("{scheme} {real}"))
        };
        HeaderValue::from_bytes(swap(header).or_else(in_basic_auth)?.as_bytes()).ok()
    }
}
