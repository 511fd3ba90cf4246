//! Bounds the memory that a caller's JSON takes once it is parsed.
//!
//! A parsed value costs far more than its text: `{"a":0},` has 8 bytes, and takes almost 500. So the values
//! in a text are counted before the text is parsed, and an [`Allowance`] refuses a text with too many.

use serde_json::Value;

/// The memory that one parsed value takes on average, apart from the text of its strings.
const VALUE_SIZE: usize = 256;
/// rmcp holds several copies of each value while it parses a message. With this many values, the largest
/// message takes about ten times its size.
const MAX_VALUES: usize = 1 << 17;
/// serde_json's own limit.
const MAX_DEPTH: isize = 127;

/// How many values may be parsed for one request. JSON inside the request's strings shares one allowance,
/// since many strings that each stay within the limit would add up.
#[derive(Default)]
pub struct Allowance {
    spent: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum TooManyValues {
    #[error("the JSON has more than {MAX_VALUES} values; send fewer, or put the data in a file")]
    InAll,
    /// The parser would have stopped at this, before it came to the other values.
    #[error("the JSON is past the recursion limit of {MAX_DEPTH} levels")]
    Nested,
}

impl Allowance {
    /// Call this before `json` is parsed.
    pub fn spend(&mut self, json: &[u8]) -> Result<(), TooManyValues> {
        self.spent += values(json).take((MAX_VALUES + 1).saturating_sub(self.spent)).count();
        if self.spent <= MAX_VALUES {
            return Ok(());
        }
        let mut depth = 0;
        let is_too_deep = punctuation(json).take(MAX_VALUES).any(|mark| {
            depth += isize::from(b"[{".contains(&mark)) - isize::from(b"]}".contains(&mark));
            depth > MAX_DEPTH
        });
        Err(if is_too_deep { TooManyValues::Nested } else { TooManyValues::InAll })
    }

    /// The memory that the values so far take once they are parsed.
    pub fn parsed_size(&self) -> usize {
        self.spent * VALUE_SIZE
    }
}

/// The memory that the values in `json` take once they are parsed.
pub(crate) fn parsed_size(json: &str) -> usize {
    values(json.as_bytes()).count() * VALUE_SIZE
}

/// The memory that `value` takes.
pub(crate) fn size_of(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| VALUE_SIZE + size_of(item)).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| VALUE_SIZE + name.len() + size_of(field)).sum()
        }
        _ => 0,
    }
}

/// Yields once for each value in an array or an object.
fn values(json: &[u8]) -> impl Iterator<Item = u8> {
    punctuation(json).filter(|mark| !matches!(mark, b']' | b'}'))
}

/// The commas and brackets outside strings. The text need not be valid: a parser stops at the first error,
/// and until then agrees with this function about where the strings are.
fn punctuation(mut json: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        loop {
            match json.split_off_first()? {
                &mark @ (b',' | b'[' | b'{' | b']' | b'}') => return Some(mark),
                b'"' => json = after_string(json)?,
                _ => {}
            }
        }
    })
}

/// `json` starts just after a string's opening quote.
fn after_string(json: &[u8]) -> Option<&[u8]> {
    let is_escaped = |quote: usize| {
        json[..quote].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
    };
    memchr::memchr_iter(b'"', json).find(|&quote| !is_escaped(quote)).map(|end| &json[end + 1..])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), ..Default::default() })]

        #[test]
        fn no_string_adds_a_value_or_hides_one(text in r#"["\\,\[{a]{0,12}"#, items in 1..20usize) {
            let json = json!({&text: vec![&text; items]}).to_string();
            prop_assert_eq!(values(json.as_bytes()).count(), 1 + items);
        }
    }
}
