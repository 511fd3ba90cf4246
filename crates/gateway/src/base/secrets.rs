//! Values that must never be stored. A [`Redactor`] replaces each [`Secret`] in a text with its label.

use std::borrow::Cow;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde_json::Value;

/// A shorter value is not treated as a secret, because it would match too much ordinary text.
pub(crate) const MIN_SIZE: usize = 4;

#[derive(Debug, Clone)]
pub struct Secret {
    /// The name that replaces the value in redacted text.
    pub label: String,
    pub value: String,
    /// False for a variable that the user has deliberately passed into the runtime.
    pub(crate) is_hidden_from_commands: bool,
}

impl Secret {
    /// Whether it is too long to be an ordinary word. Local model servers take any word as a key.
    pub fn is_distinctive(&self) -> bool {
        self.value.len() >= 12
    }

    pub fn new(label: impl Into<String>, value: impl Into<String>) -> Self {
        Self { label: label.into(), value: value.into(), is_hidden_from_commands: true }
    }
}

#[derive(Default)]
pub(crate) struct Redactor {
    finder: Option<AhoCorasick>,
    replacements: Vec<String>,
}

impl Redactor {
    pub(crate) fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let (mut values, mut replacements) = (Vec::new(), Vec::new());
        for Secret { label, value, .. } in secrets.into_iter().filter(|s| s.value.len() >= MIN_SIZE)
        {
            // The value is also matched in its JSON-escaped form, since a text may itself hold JSON.
            let quoted = serde_json::json!(value).to_string();
            values.extend([quoted[1..quoted.len() - 1].to_owned(), value]);
            replacements.extend(std::iter::repeat_n(format!("[secret: {label}]"), 2));
        }
        let finder = (!values.is_empty()).then(|| finder(&values));
        Self { finder, replacements }
    }

    pub(crate) fn redact_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(redacted) = self.redact(text) {
                    *text = redacted;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.redact_json(item)),
            Value::Object(fields) => {
                if fields.keys().any(|name| matches!(self.redact(name), Cow::Owned(_))) {
                    let named =
                        |(name, field): (String, _)| (self.redact(&name).into_owned(), field);
                    *fields = std::mem::take(fields).into_iter().map(named).collect();
                }
                fields.values_mut().for_each(|field| self.redact_json(field));
            }
            _ => {}
        }
    }

    pub(crate) fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.finder {
            Some(finder) if finder.is_match(text) => {
                finder.replace_all(text, &self.replacements).into()
            }
            _ => text.into(),
        }
    }
}

pub(crate) fn finder(values: &[impl AsRef<[u8]>]) -> AhoCorasick {
    // The default automaton searches faster, but takes minutes to build for a long, repetitive value.
    let has_long = values.iter().any(|value| value.as_ref().len() > 512);
    let mut builder = AhoCorasick::builder();
    builder
        .kind(has_long.then_some(AhoCorasickKind::ContiguousNFA))
        .match_kind(MatchKind::LeftmostLongest);
    builder.build(values).expect("secrets are too small to overflow it")
}
