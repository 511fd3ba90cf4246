//! Prepares a value for the journal: redacts its secrets, and clips it to a bounded size.

use serde_json::Value;

use crate::base::secrets::Redactor;

pub(super) const MAX_TEXT: usize = 16 << 10;
pub(super) const MAX_NAME: usize = 1 << 10;
const MAX_PARAMS: usize = 64 << 10;
/// More arguments than any built-in tool has.
const MAX_ARGUMENTS: usize = 16;

/// Redacts before it clips, because clipping could leave half of a secret that would then not be found.
pub(super) fn text(text: &str, limit: usize, redactor: &Redactor) -> String {
    let text = redactor.redact(text);
    if text.len() <= limit {
        return text.into_owned();
    }
    let head = &text[..text.floor_char_boundary(limit / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    format!("{head}[… {} bytes clipped …]{tail}", text.len() - head.len() - tail.len())
}

/// Clips arguments into JSON of the same shape. However long one argument is, a part of each other is
/// kept.
pub(super) fn params(params: &Value, redactor: &Redactor) -> String {
    let mut room = MAX_PARAMS;
    value(params, &mut room, MAX_ARGUMENTS, redactor).to_string()
}

/// The first `assured` fields are kept even when there is no room.
fn value(whole: &Value, room: &mut usize, min_fields: usize, redactor: &Redactor) -> Value {
    *room = room.saturating_sub(8);
    match whole {
        Value::String(whole) => {
            let kept = text(whole, (*room).clamp(MAX_NAME, MAX_TEXT), redactor);
            *room = room.saturating_sub(kept.len());
            kept.into()
        }
        Value::Array(items) => {
            let mut kept = Vec::new();
            for item in items {
                if *room == 0 {
                    kept.push(format!("[… {} items clipped …]", items.len() - kept.len()).into());
                    break;
                }
                kept.push(value(item, room, 0, redactor));
            }
            kept.into()
        }
        Value::Object(fields) => {
            let mut kept = serde_json::Map::new();
            for (index, (name, field)) in fields.iter().enumerate() {
                if *room == 0 && index >= min_fields {
                    kept.insert("…".into(), format!("{} clipped", fields.len() - index).into());
                    break;
                }
                let name = text(name, MAX_NAME, redactor);
                *room = room.saturating_sub(name.len());
                kept.insert(name, value(field, room, 0, redactor));
            }
            kept.into()
        }
        scalar => match redactor.redact(&scalar.to_string()) {
            std::borrow::Cow::Owned(redacted) => redacted.into(),
            _ => scalar.clone(),
        },
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::base::secrets::Secret;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), cases: 48, ..Default::default() })]

        #[test]
        fn what_is_kept_is_bounded_and_holds_no_part_of_a_secret(
            before in 2720..2740usize, after in 0..9000usize, items in 0..40usize,
        ) {
            let redactor = Redactor::new([Secret::new("key", "XQZXQZXQZ")]);
            let long = format!("{}XQZXQZXQZ{}", "€".repeat(before), "é".repeat(after));
            let kept = params(&json!({"edits": vec![json!({&long: long}); items], "path": "a"}), &redactor);
            prop_assert!(kept.len() < 2 * MAX_PARAMS && !kept.contains(['X', 'Q', 'Z']));
            prop_assert_eq!(&serde_json::from_str::<Value>(&kept).unwrap()["path"], "a");
        }
    }
}
