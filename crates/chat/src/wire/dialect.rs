//! The ways in which servers that speak one API differ.
//!
//! toolgate keeps no list of providers. It sends what most servers take, and learns the rest from a refusal.

/// What a model's server needs, where that differs from the usual.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Dialect {
    /// OpenAI's reasoning models refuse `max_tokens`, which is the only name that Ollama and Mistral read.
    pub(crate) wants_max_completion_tokens: bool,
    /// Mistral refuses `stream_options`, without which OpenAI counts no tokens.
    pub(crate) lacks_stream_options: bool,
    /// Mistral refuses a user's message just after a tool's.
    pub(crate) wants_answer_after_results: bool,

    /// OpenRouter caches for some models only on request.
    pub(crate) wants_cache_control: bool,
    /// Anthropic takes reasoning back only after the very text that led to it.
    pub(crate) binds_reasoning: bool,
}

impl Dialect {
    /// The dialect that avoids this refusal, if there is one that has not been tried.
    pub(crate) fn after(self, refusal: &str) -> Option<Self> {
        let refusal = refusal.to_lowercase();
        let names = |phrases: &[&str]| phrases.iter().any(|phrase| refusal.contains(phrase));
        let next = Self {
            wants_max_completion_tokens: self.wants_max_completion_tokens
                || names(&["use 'max_completion_tokens'"]),
            lacks_stream_options: self.lacks_stream_options || names(&["stream_options"]),
            wants_answer_after_results: self.wants_answer_after_results
                || names(&["role 'user' after role 'tool'"]),
            ..self
        };
        (next != self).then_some(next)
    }
}

/// Whether a refusal of a request with images seems to be about those.
pub(crate) fn is_about_images(refusal: &str) -> bool {
    let refusal = refusal.to_lowercase();
    ["image", "multimodal", "multi-modal", "vision"].iter().any(|word| refusal.contains(word))
}
