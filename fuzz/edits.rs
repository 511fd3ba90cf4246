//! Fuzzes edits: any file that decodes must encode to the same bytes, and an edit must leave valid
//! text that survives being saved and read again.

#![no_main]

#[expect(dead_code)]
#[path = "../crates/worker/src/text.rs"]
mod text;

#[path = "../crates/worker/src/files"]
mod files {
    mod fuzzy;
    mod nearest;
    mod replace;

    use toolgate_protocol::call::Replacement;

    pub(super) fn apply(text: &[u8], edits: Vec<(String, String)>) -> Option<Vec<u8>> {
        let edits: Vec<_> = edits.into_iter().map(|(old, new)| Replacement { old, new }).collect();
        replace::apply(text, &edits).ok()
    }
}

libfuzzer_sys::fuzz_target!(|input: (Vec<(String, String)>, &[u8])| {
    let (edits, file) = input;
    let Some(encoding) = text::Encoding::detect(file, true) else { return };
    let Some(text) = encoding.decode(file) else { return };
    assert_eq!(encoding.encode(&text).ok().as_deref(), Some(file));
    if let Some(edited) = files::apply(&text, edits) {
        assert!(str::from_utf8(&text).is_err() || str::from_utf8(&edited).is_ok());
        if let Ok(saved) = encoding.encode(&edited) {
            assert_eq!(encoding.decode(&saved).as_deref(), Some(&edited[..]));
        }
    }
});
