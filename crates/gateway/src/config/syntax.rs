//! Parses JSON5 into a tree of values, and finds the line on which a [`Key`] of that tree stands.

use std::fmt::{self, Display};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Number, Value};

const MAX_DEPTH: usize = 32;

/// The path from the root to a value, such as `agents.power.tools[0]`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Key(Vec<Step>);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Step {
    Field(String),
    Item(usize),
}

impl Key {
    pub(super) fn field(&self, name: &str) -> Self {
        self.then(Step::Field(name.into()))
    }

    pub(super) fn item(&self, index: usize) -> Self {
        self.then(Step::Item(index))
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}

impl Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step {
            Step::Field(name) => write!(out, "{}{name:.100}", if depth == 0 { "" } else { "." }),
            Step::Item(index) => write!(out, "[{index}]"),
        })
    }
}

pub(super) struct SyntaxError {
    pub(super) line: usize,
    pub(super) problem: String,
}

pub(super) fn parse(text: &str) -> Result<Value, SyntaxError> {
    // A file of nothing but comments is an empty config.
    if json5::from_str::<()>(&format!("{text}\nnull")).is_ok() {
        return Ok(Value::Object(Map::new()));
    }
    json5::from_str(text).map(|Document(tree)| tree).map_err(|error| {
        let message = error.to_string().replace("EOF parsing", "the file ends inside this");
        let problem = message.rsplit_once(" at line").map_or(&*message, |(problem, _)| problem);
        let line = error.position().map_or(text.lines().count(), |position| position.line + 1);
        SyntaxError { line, problem: problem.into() }
    })
}

/// The parser reports positions only in errors, so this parses the text again and fails on purpose at
/// `key`.
pub(super) fn line_of(text: &str, key: &Key) -> Option<usize> {
    let reader = Reader { at: Key::default(), stop_at: Some(key) };
    let error = reader.deserialize(&mut json5::Deserializer::from_str(text)).err()?;
    Some(error.position()?.line + 1)
}

struct Document(Value);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Reader { at: Key::default(), stop_at: None }.deserialize(source).map(Self)
    }
}

/// Builds a `Value`. Unlike serde_json's visitor, it limits the depth, and refuses a duplicate key,
/// which would silently replace the first.
struct Reader<'a> {
    at: Key,
    stop_at: Option<&'a Key>,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        if self.at.0.len() > MAX_DEPTH {
            return Err(de::Error::custom(format!("nested deeper than {MAX_DEPTH} levels")));
        }
        match self.stop_at == Some(&self.at) {
            true => source.deserialize_any(Stop),
            false => source.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        Number::from_f64(value).map(Value::Number).ok_or_else(|| E::custom("not a finite number"))
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) =
            source.next_element_seed(Reader { at: self.at.item(items.len()), ..self })?
        {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = source.next_key_seed(NewName { of: &self.at, taken: &fields })? {
            let value = source.next_value_seed(Reader { at: self.at.field(&name), ..self })?;
            fields.insert(name, value);
        }
        Ok(fields.into())
    }
}

struct NewName<'a> {
    of: &'a Key,
    taken: &'a Map<String, Value>,
}

impl<'de> DeserializeSeed<'de> for NewName<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<String, D::Error> {
        source.deserialize_str(self)
    }
}

impl Visitor<'_> for NewName<'_> {
    type Value = String;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "a key")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<String, E> {
        match self.taken.contains_key(name) {
            true => Err(E::custom(format!("{} is given twice", self.of.field(name)))),
            false => Ok(name.into()),
        }
    }
}

/// A visitor that rejects every value, so that the parser reports its position.
struct Stop;

impl Visitor<'_> for Stop {
    type Value = Value;

    fn expecting(&self, _: &mut fmt::Formatter) -> fmt::Result {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn a_key_is_found_on_its_line(
            above in 0..4usize, between in 0..4usize, end in "\n|\r\n", value in r"1|'x'|\[\]|\{\}|null",
        ) {
            let (top, gap) = (format!("// b: 1{end}").repeat(above), end.repeat(between));
            let text = format!("{top}{{b: 0, a: [0, {{{gap}b: {value},{end}}}]}}");
            let key = Key::default().field("a").item(1).field("b");
            prop_assert!(parse(&text).is_ok());
            prop_assert_eq!(line_of(&text, &key), Some(1 + above + between));
        }

        #[test]
        fn any_text_gives_a_tree_or_a_line(text in r#"[\[\]{}:,'"a1/*\n \\-]{0,16}"#) {
            if let Err(error) = parse(&text) {
                prop_assert!((1..=text.lines().count() + 1).contains(&error.line));
            }
        }
    }
}
