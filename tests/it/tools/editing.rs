use std::fs::File;
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::utf16;
use crate::harness::{Server, Site};

on_every_runtime!(
    write_makes_folders_and_says_what_it_wrote,
    ten_mebibytes_come_back_the_same,
    an_edit_keeps_line_ends_boms_and_encodings,
    utf16_is_text_to_read_grep_and_edit,
    a_character_that_the_encoding_lacks_is_refused,
    an_edit_never_mixes_two_encodings,
    a_write_keeps_a_bom_and_utf16,
    a_write_says_when_line_ends_or_the_encoding_change,
    lines_that_a_command_appends_during_edits_all_stay,
    an_idle_program_that_keeps_a_file_open_loses_no_later_write,
    a_loose_match_leaves_other_lines_alone,
    modes_stay,
    a_read_only_file_is_not_replaced,
    a_link_stays_a_link,
    edits_at_once_all_land,
    edits_match_the_original_and_apply_all_or_nothing,
    a_missing_text_shows_the_nearest_match,
    an_ambiguous_text_shows_each_line,
    only_regular_files_are_written,
    the_short_names_do_the_same,
);

fn write_makes_folders_and_says_what_it_wrote(tools: &Server) {
    let reply = tools.call("write_file", json!({"path": "a/b/c.txt", "content": "é\n"}));
    assert_eq!(
        reply,
        json!({"result": "file written successfully", "path": "a/b/c.txt", "bytes": 3})
    );
    assert_eq!(tools.sh("cat a/b/c.txt; ls -A a/b"), "é\nc.txt\n");
}

fn ten_mebibytes_come_back_the_same(tools: &Server) {
    let mut random = fastrand::Rng::with_seed(1);
    let block: String = (0..4096).map(|_| random.char('\0'..'\u{900}')).collect();
    let content = block.repeat((10 << 20) / block.len() + 1);
    tools.write("big", &content);
    assert!(tools.bytes("big") == content.as_bytes());
}

fn an_edit_keeps_line_ends_boms_and_encodings(tools: &Server) {
    let check = |before: &[u8], old, new, after: &[u8]| {
        tools.put_bytes("f", before);
        tools.edit("f", old, new);
        assert_eq!(tools.bytes("f"), after);
    };
    check(b"p\r\nq\r\nr\r\n", "p\nq", "x\ny", b"x\r\ny\r\nr\r\n");
    check(b"p\r\nq\r\n", "p", "x\ny", b"x\r\ny\r\nq\r\n");
    check(b"a\nb\r\nc", "a", "x\ny", b"x\ny\nb\r\nc");
    check(b"\xEF\xBB\xBFk=1\n", "k=1", "k=2", b"\xEF\xBB\xBFk=2\n");
    check(b"n=1\n#\xFCber\n", "n=1", "n=2", b"n=2\n#\xFCber\n");
    check(b"n=1\n#\xFCber\n", "über", "öde", b"n=1\n#\xF6de\n");
    check(b"\xC3\xA9 \xFF n=1", "n=1", "n=2", b"\xC3\xA9 \xFF n=2");
}

fn utf16_is_text_to_read_grep_and_edit(tools: &Server) {
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        tools.put_bytes("f.txt", &utf16("größe=1\r\n😀\r\n", unit));
        assert_eq!(tools.read("f.txt"), "größe=1\r\n😀\r\n");
        let found = tools.text("grep_search", json!({"path": ".", "pattern": "^größe=1$"}));
        assert_eq!(found, "f.txt:größe=1\n\n---\nTotal matches: 1\n");
        tools.edit("f.txt", "größe=1", "größe=2\n値");
        assert_eq!(tools.bytes("f.txt"), utf16("größe=2\r\n値\r\n😀\r\n", unit));
    }
}

fn a_character_that_the_encoding_lacks_is_refused(tools: &Server) {
    tools.put_bytes("f", b"\xFC a\n");
    let error = tools.failure("patch", json!({"path": "f", "oldText": "a", "newText": "値"}));
    assert_contains!(error, "cannot hold '値'");
    assert_eq!(tools.bytes("f"), b"\xFC a\n");
}

fn an_edit_never_mixes_two_encodings(tools: &Server) {
    // Each of the first four holds a pair of bytes that is valid UTF-8.
    for (encoding, text) in [
        ("Shift-JIS", &b"\x93\xFA\x96\x7B\x8C\xEA \xC3\xBD"[..]),
        ("GBK", b"\xD6\xD0\xCE\xC4 \xD2\xBB"),
        ("EUC-KR", b"\xC7\xD1\xB1\xB9 \xC4\xA1"),
        ("Big5", b"\xA4\xA4\xA4\xE5 \xC5\xAA"),
        ("Shift-JIS", b"\x83\x65\x83\x58\x83\x67"),
        ("Windows-1251", b"\xEF\xF0\xE8\xE2\xE5\xF2"),
    ] {
        let file = |value: &[u8]| [b"n=", value, b"\n# ", text, b"\n"].concat();
        tools.put_bytes("f", &file(b"1"));
        tools.edit("f", "n=1", "n=2");
        for new in ["n=日本語", "n=é"] {
            let error =
                tools.failure("patch", json!({"path": "f", "oldText": "n=2", "newText": new}));
            assert!(
                error.contains("is not UTF-8") && error.contains("iconv"),
                "{encoding}: {error}"
            );
        }
        assert_eq!(tools.bytes("f"), file(b"2"), "{encoding}");
    }
}

fn a_write_keeps_a_bom_and_utf16(tools: &Server) {
    let forms: [fn(&str) -> Vec<u8>; 3] = [
        |text| format!("\u{FEFF}{text}").into(),
        |text| utf16(text, u16::to_le_bytes),
        |text| utf16(text, u16::to_be_bytes),
    ];
    for saved in forms {
        tools.put_bytes("f", &saved("old\r\n"));
        for content in ["値😀\r\n", "\u{FEFF}値😀\r\n"] {
            let reply = tools.call("write_file", json!({"path": "f", "content": content}));
            assert_eq!((tools.bytes("f"), reply.get("note")), (saved("値😀\r\n"), None));
        }
    }
}

fn a_write_says_when_line_ends_or_the_encoding_change(tools: &Server) {
    let note = |old: &[u8], content: &str| {
        tools.put_bytes("f", old);
        let reply = tools.call("write_file", json!({"path": "f", "content": content}));
        assert_eq!(tools.read("f"), content);
        reply["note"].as_str().unwrap_or_default().to_owned()
    };
    assert_eq!(note(b"a\r\n", "b\n"), "the line ends changed from CRLF to LF");
    assert_eq!(note(b"a\n", "b\r\n"), "the line ends changed from LF to CRLF");
    assert_contains!(note(&utf16("a\r\n", u16::to_le_bytes), "b\n"), "from CRLF to LF");
    assert_contains!(note(b"a\r\n", "b\r\nc\n"), "from CRLF to a mix of LF and CRLF");
    assert_eq!(note(b"\xFCber\n", "öde\n"), "the file was not UTF-8, and now it is");
    assert_eq!(note(b"a\r\n", "b\r\n") + &note(b"no line end", "b\n"), "");
}

fn lines_that_a_command_appends_during_edits_all_stay(tools: &Server) {
    tools.write("f", "edit 0;\n");
    tools.sh("(n=0; until test -e stop; do n=$((n+1)); echo $n >> f; sleep 0.002; done; echo $n > count) &");
    for n in 0..20 {
        tools.edit("f", &format!("edit {n};"), &format!("edit {};", n + 1));
    }
    let count = tools.sh("touch stop; until test -s count; do sleep 0.01; done; cat count");
    assert_eq!(tools.sh("head -n 1 f"), "edit 20;\n");
    assert_eq!(tools.sh("tail -n +2 f | sort -n"), tools.sh(&format!("seq {count}")));
    assert_eq!(tools.sh("find . -type f | sort"), "./count\n./f\n./stop\n");
}

fn an_idle_program_that_keeps_a_file_open_loses_no_later_write(tools: &Server) {
    let wait_for = |name| format!("until test -e {name}; do sleep 0.01; done");
    tools.write("f", "a\n");
    tools
        .sh(&format!("exec 3>> f; ({}; echo late >&3; exec 3>&-; touch closed) &", wait_for("go")));
    tools.edit("f", "a\n", "b\n");
    tools.sh(&format!("touch go; {}", wait_for("closed")));
    assert_eq!(tools.read("f"), "b\nlate\n");
}

/// The user is outside the sandbox's namespaces, and holds the file open across each pause.
#[test]
fn lines_that_the_user_appends_during_edits_all_stay() {
    let site = Site::new();
    let path = site.put("f", "edit 0;\n");
    let tools = site.serve(&[]);
    let count = std::thread::scope(|threads| {
        let edits = threads.spawn(|| {
            (0..20)
                .for_each(|n| tools.edit("f", &format!("edit {n};"), &format!("edit {};", n + 1)));
        });
        let append = |n| {
            let mut file = File::options().append(true).open(&path).unwrap();
            sleep(Duration::from_millis(2));
            file.write_all(format!("{n}\n").as_bytes()).unwrap();
            drop(file);
            sleep(Duration::from_millis(2));
        };
        (1..).take_while(|_| !edits.is_finished()).map(append).count()
    });
    assert_eq!(site.sh("head -n 1 f"), "edit 20;\n");
    assert_eq!(site.sh("tail -n +2 f | sort -n"), site.sh(&format!("seq {count}")));
}

fn a_loose_match_leaves_other_lines_alone(tools: &Server) {
    tools.write("f", "keep  \n“q”\nfoo \nbar\n");
    tools.edit("f", "foo\nbar", "baz");
    assert_eq!(tools.read("f"), "keep  \n“q”\nbaz\n");
    tools.edit("f", "\"q\"", "r");
    assert_eq!(tools.read("f"), "keep  \nr\nbaz\n");
}

fn modes_stay(tools: &Server) {
    for mode in ["755", "600"] {
        tools.sh(&format!("echo a > f && chmod {mode} f"));
        tools.edit("f", "a", "b");
        assert_eq!(tools.sh("stat -c %a f; cat f"), format!("{mode}\nb\n"));
        tools.write("f", "c\n");
        assert_eq!(tools.sh("stat -c %a f; cat f"), format!("{mode}\nc\n"));
    }
}

/// Root on the host may write it; the tool must agree with the shell either way.
fn a_read_only_file_is_not_replaced(tools: &Server) {
    tools.write("f", "old\n");
    let shell_may = tools.sh("chmod 444 f; (: >> f) 2>/dev/null && echo yes || true") == "yes\n";
    let reply = tools.post("write_file", json!({"path": "f", "content": "new\n"}), &[]).body;
    assert_contains!(reply, if shell_may { "written successfully" } else { "Permission denied" });
    assert_eq!(tools.read("f"), if shell_may { "new\n" } else { "old\n" });
}

fn a_link_stays_a_link(tools: &Server) {
    tools.sh("mkdir d && echo a > d/real && ln -s d/real link && ln -s d/later dangling");
    tools.edit("link", "a", "b");
    tools.write("dangling", "c\n");
    assert_eq!(
        tools.sh("cat d/real d/later; readlink link; readlink dangling"),
        "b\nc\nd/real\nd/later\n"
    );
}

fn edits_at_once_all_land(tools: &Server) {
    let lines = |word| (0..20).map(|n| format!("{word} {n};\n")).collect::<String>();
    tools.write("f", &lines("old"));
    tools.sh("ln -s f link");
    std::thread::scope(|threads| {
        for n in 0..20 {
            let path = ["f", "./f", "link"][n % 3];
            threads.spawn(move || tools.edit(path, &format!("old {n};"), &format!("new {n};")));
        }
    });
    assert_eq!(tools.read("f"), lines("new"));
}

fn edits_match_the_original_and_apply_all_or_nothing(tools: &Server) {
    let edits = |pairs: &[(&str, &str)]| {
        let edits: Vec<_> =
            pairs.iter().map(|(o, n)| json!({"old_text": o, "new_text": n})).collect();
        json!({"path": "f", "edits": edits})
    };
    tools.write("f", "one two\n");
    let missing = tools.failure("edit_file", edits(&[("one", "1"), ("three", "3")]));
    assert_contains!(missing, "edits[1] was not found");
    assert_contains!(tools.failure("edit_file", edits(&[("one t", ""), ("two", "")])), "overlap");
    assert_contains!(tools.failure("edit_file", edits(&[("", "x")])), "is empty");
    assert_contains!(tools.failure("edit_file", edits(&[("one", "one")])), "no changes made");
    assert_contains!(tools.failure("edit_file", edits(&[])), "edits must hold");
    assert_eq!(tools.read("f"), "one two\n");

    let reply = tools.call("edit_file", edits(&[("two", "one"), ("one", "two")]));
    assert_eq!(
        reply,
        json!({"result": "file edited successfully", "path": "f", "edits_applied": 2})
    );
    assert_eq!(tools.read("f"), "two one\n");
}

fn a_missing_text_shows_the_nearest_match(tools: &Server) {
    tools.write("f", "fn a() {}\n\nfn total(items: &[u32]) -> u32 {\n    items.iter().sum()\n}\n");
    let nearest = |old| tools.failure("patch", json!({"path": "f", "oldText": old, "newText": ""}));
    assert_contains!(
        nearest("fn total(items: &[u64]) -> u64 {"),
        "3→fn total(items: &[u32]) -> u32 {"
    );
    assert_contains!(nearest("items.iter().sum()\n\t}"), "line 4:\n4→    items.iter().sum()\n5→}");
}

fn an_ambiguous_text_shows_each_line(tools: &Server) {
    tools.write("f", "x = 1\ny\nx = 1\n");
    let error = tools.failure("patch", json!({"path": "f", "oldText": "x = 1", "newText": ""}));
    assert_contains!(error, "must be unique, but is found at lines 1, 3");
}

fn only_regular_files_are_written(tools: &Server) {
    tools.sh("mkdir folder && mkfifo fifo && ln -s loop loop");
    assert_contains!(tools.cannot_write("folder"), "it is a folder");
    assert_contains!(tools.cannot_write("new/"), "names a folder");
    assert_contains!(tools.cannot_write("fifo"), "it is a FIFO");
    assert_contains!(tools.cannot_write("loop"), "symbolic links");
}

fn the_short_names_do_the_same(tools: &Server) {
    tools.call("write", json!({"path": "f", "content": "a\nb\nc\nd\n"}));
    tools.call("patch", json!({"path": "f", "oldText": "b", "newText": "B"}));
    assert_eq!(tools.text("read", json!({"path": "f", "offset": 2, "limit": 2})), "B\nc\n");
    assert_eq!(tools.text("exec", json!({"command": "wc -l < f"})), "4\n\n[exit code: 0]");
}
