//! Performs an [`Edit`]: decodes the file, applies the replacements, and saves the result in the
//! file's original encoding.

use toolgate_protocol::call::{Edit, Failure, Replacement, Written};

use super::atomic::{Parents, WriteLock};
use super::update::{Outcome, Update};
use super::{legacy, replace};
use crate::cancel::Cancel;
use crate::paths::Folder;
use crate::text::Encoding;

/// How often an edit is tried on a file that another program keeps rewriting.
const MAX_ATTEMPTS: usize = 5;

pub(crate) fn edit(request: Edit, folder: &Folder, cancel: &Cancel) -> Result<Written, Failure> {
    let target = folder.resolve(&request.path);
    let failed = |cause| target.failure("edit", &cause);
    let refused = |why: &str| target.refusal("edit", why);

    let lock = WriteLock::new(&target.path, Parents::MustExist).map_err(failed)?;
    for _ in 0..MAX_ATTEMPTS {
        let update = Update::begin(&lock).map_err(failed)?;
        let edited = apply(update.content(), &request.replacements).map_err(|why| refused(&why))?;
        // The caller has already been told that the call failed, so the edit must not take effect now.
        if cancel.is_set() {
            return Err(refused("the call was cancelled"));
        }
        let note = legacy::note(update.content(), &edited);
        if update.commit(edited).map_err(failed)? == Outcome::Saved {
            return Ok(Written { note });
        }
    }
    Err(refused("another program keeps changing it, so it was not edited. Read it again"))
}

/// The bytes of `file` after the replacements, or the reason for refusing them.
pub(super) fn apply(file: &[u8], replacements: &[Replacement]) -> Result<Vec<u8>, String> {
    let encoding = Encoding::detect(file, true).ok_or("it is a binary file")?;
    let text = encoding.decode(file).ok_or("it is not valid UTF-16")?;
    let edited = replace::apply(&text, replacements)?;
    if edited == *text {
        return Err("no changes made: the new text is the same as the old".into());
    }
    let edited = encoding.encode(&edited).map_err(|character| {
        let advice = legacy::ADVICE;
        format!("it is not UTF-8, and as Latin-1 it cannot hold {character:?}. {advice}")
    })?;
    legacy::check(encoding, file, &edited)?;
    Ok(edited.into_owned())
}

#[cfg(test)]
mod tests {
    use encoding_rs::{
        BIG5, EUC_JP, EUC_KR, GBK, ISO_2022_JP, KOI8_R, SHIFT_JIS, WINDOWS_1251, WINDOWS_1252,
    };
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn replace(file: &[u8], old: &str, new: &str) -> Result<Vec<u8>, String> {
        apply(file, &[Replacement { old: old.into(), new: new.into() }])
    }

    #[test]
    fn western_text_takes_western_characters() {
        for text in [
            "größe für",
            "%d°C, 5 °",
            "ação, não",
            "« déjà vu »",
            "it’s 5 €, “net”",
            "© ñandú ¿qué?",
        ] {
            let save = |value| WINDOWS_1252.encode(&format!("{text}\nn={value}\n")).0.into_owned();
            assert_eq!(replace(&save("1"), "n=1", "n=é–"), Ok(save("é–")), "{text}");
        }
    }

    #[test]
    fn the_second_byte_of_a_character_is_not_edited_as_ascii() {
        // The second byte of this character is that of `{`.
        let file = SHIFT_JIS.encode("日本語 n=1\n").0;
        assert!(replace(&file, "{", "(").unwrap_err().contains("encoding is unknown"));
        let edited = replace(&file, "“ú–{Œê n=1", "“ú–{Œê n=2").unwrap();
        assert_eq!(SHIFT_JIS.decode(&edited).0, "日本語 n=2\n");
    }

    #[test]
    fn single_characters_in_a_format_string_are_not_western() {
        for (encoding, text) in [
            (GBK, r#"printf("%d年%d月%d日");"#),
            (GBK, "yyyy年MM月dd"),
            (EUC_KR, r#""%d년 %d월""#),
            (BIG5, r#""%02d點""#),
            (SHIFT_JIS, r#""%d本""#),
        ] {
            let file = [&*encoding.encode(text).0, b"\nn=1\n"].concat();
            assert!(replace(&file, "n=1", "n=2").is_ok(), "{text}");
            for new in ["n=°", "n=ñ"] {
                assert!(replace(&file, "n=1", new).unwrap_err().contains("not UTF-8"), "{text}");
            }
        }
    }

    fn foreign_text() -> impl Strategy<Value = (&'static encoding_rs::Encoding, String)> {
        let japanese = "[ぁ-んァ-ン日本語設定表示能力ﾃｽ]{4,24}";
        prop_oneof![
            (Just(SHIFT_JIS), japanese),
            (Just(EUC_JP), japanese),
            (Just(ISO_2022_JP), "[ぁ-ん日本語]{4,24}"),
            (Just(GBK), "[一-龥]{4,24}"),
            (Just(BIG5), "[中文設定你好世界功能許可檔案]{4,24}"),
            (Just(EUC_KR), "[한국어설정파일치킨책]{4,24}"),
            (Just(SHIFT_JIS), "(%(d|s|02d)[年月日時分秒本名円個] ?){1,4}"),
            (Just(EUC_JP), "(%(d|s|02d)[年月日時分秒本名円個] ?){1,4}"),
            (Just(GBK), "(%(d|s|02d)[一-龥] ?){1,4}"),
            (Just(BIG5), "(%(d|s|02d)[年月日點分秒個頁] ?){1,4}"),
            (Just(EUC_KR), "(%(d|s|02d)[년월일시분초개] ?){1,4}"),
            (Just(WINDOWS_1251), "[А-я]{4,24}"),
            (Just(KOI8_R), "[А-я]{4,24}"),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), cases: 2000, ..Default::default() })]

        #[test]
        fn a_file_in_another_encoding_takes_ascii_and_nothing_else(
            (encoding, text) in foreign_text(),
            new in "[xyé—“語я]{1,3}",
        ) {
            let save = |value| encoding.encode(&format!("# {text}\nn={value}\n")).0.into_owned();
            let file = save("1");
            // No program can tell such a file from UTF-8.
            prop_assume!(file.is_ascii() || str::from_utf8(&file).is_err());
            match replace(&file, "n=1", &format!("n={new}")) {
                Ok(edited) => prop_assert!(new.is_ascii() && edited == save(&new)),
                Err(why) => prop_assert!(!new.is_ascii() && why.contains("not UTF-8"), "{}", why),
            }
        }
    }
}
