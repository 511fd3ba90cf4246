use serde_json::{Value, json};

use crate::harness::Server;

on_every_runtime!(
    matches_are_ordered_by_path_and_line,
    context_is_numbered_and_grouped,
    pages_join_up_without_gaps_or_repeats,
    patterns_are_javascript_style,
    a_match_in_a_huge_line_is_shown_in_a_window,
    nested_repetition_does_not_hang,
    context_in_a_huge_log_takes_flat_memory,
);

/// The lines before the total.
fn grep(tools: &Server, pattern: &str, mut options: Value) -> String {
    options["pattern"] = pattern.into();
    options.as_object_mut().unwrap().entry("path").or_insert(".".into());
    tools.text("grep_search", options).split("\n---\nTotal").next().unwrap().to_owned()
}

fn matches_are_ordered_by_path_and_line(tools: &Server) {
    tools.write("b.txt", "hit 1\nmiss\nHIT 2\r\n");
    tools.write("a/.hidden.rs", "hit 3");
    tools.put_bytes("binary", b"hit\0");
    assert_eq!(
        tools.text("grep_search", json!({"path": ".", "pattern": "hit"})),
        "a/.hidden.rs:hit 3\nb.txt:hit 1\n\n---\nTotal matches: 2\n"
    );
    let options = json!({"ignore_case": true, "return_line_numbers": true, "include": "*.txt"});
    assert_eq!(grep(tools, r"hit \d$", options), "b.txt:1:hit 1\nb.txt:3:HIT 2\n");
    assert_eq!(grep(tools, "hit", json!({"exclude": "*.txt"})), "a/.hidden.rs:hit 3\n");
    assert_eq!(grep(tools, "nothing", json!({})), "");
}

fn context_is_numbered_and_grouped(tools: &Server) {
    tools.write("f", "1\nhit\nhit\n4\n5\n6\nhit\n");
    tools.write("g", "hit\n2\n");
    assert_eq!(
        grep(tools, "hit", json!({"context_lines": 1})),
        "f-1-1\nf:2:hit\nf:3:hit\nf-4-4\n--\nf-6-6\nf:7:hit\n--\ng:1:hit\ng-2-2\n"
    );
    let second = grep(tools, "hit", json!({"path": "f", "context_lines": 1, "offset": 1}));
    assert_eq!(second, "f-2-hit\nf:3:hit\nf-4-4\n--\nf-6-6\nf:7:hit\n");
}

fn pages_join_up_without_gaps_or_repeats(tools: &Server) {
    let mut expected = String::new();
    for (file, count) in [3, 150, 0, 47, 1, 99].into_iter().enumerate() {
        tools.write(&format!("d{file}/f"), &"hit\nmiss\n".repeat(count));
        expected.extend((0..count).map(|n| format!("d{file}/f:{}:hit\n", 2 * n + 1)));
    }
    let mut joined = String::new();
    for offset in [0, 100, 200] {
        let params =
            json!({"path": ".", "pattern": "hit", "return_line_numbers": true, "offset": offset});
        let page = tools.text("grep_search", params);
        let (lines, rest) = page.split_once("\n---\nTotal matches: 100\n").unwrap();
        let more =
            format!("Continue with offset={} and the same search arguments.\n", offset + 100);
        assert_eq!(rest, if offset < 200 { &more } else { "" });
        joined += lines;
    }
    assert_eq!(joined, expected);
}

fn patterns_are_javascript_style(tools: &Server) {
    tools.write("f", "foobar\r\nfoobaz\nf() {\nabab\n");
    assert_eq!(grep(tools, "foo(?!baz)...$", json!({})), "f:foobar\n");
    assert_eq!(grep(tools, "(?<=foo)baz", json!({})), "f:foobaz\n");
    assert_eq!(grep(tools, r"^(ab)\1", json!({})), "f:abab\n");
    assert_eq!(grep(tools, r"f\(\) {", json!({})), "f:f() {\n");
    assert_eq!(grep(tools, "f() {", json!({"literal": true})), "f:f() {\n");
    let invalid = |pattern| tools.failure("grep_search", json!({"path": ".", "pattern": pattern}));
    assert_contains!(invalid("(a"), "invalid regex");
    assert_contains!(invalid(r"a\nb"), "cannot span lines");
}

fn a_match_in_a_huge_line_is_shown_in_a_window(tools: &Server) {
    let padding = "€".repeat(350_000);
    tools.write("f", &format!("{padding}NEEDLE{padding}\n"));
    for pattern in ["NEEDLE", "(?<=€)NEEDLE"] {
        let found = grep(tools, pattern, json!({}));
        assert!(
            found.len() < 600 && found.starts_with("f:…€") && found.ends_with("€…\n"),
            "{found}"
        );
        assert_contains!(found, "€NEEDLE€");
    }
}

fn nested_repetition_does_not_hang(tools: &Server) {
    tools.write("f", &format!("{}!\n", "a".repeat(100_000)));
    let search = |pattern| tools.text("grep_search", json!({"path": ".", "pattern": pattern}));
    assert_eq!(search("(a+)+$"), "\n---\nTotal matches: 0\n");
    assert_contains!(search(r"(a+)+\1$"), "[not searched to its end: f: ");
}

fn context_in_a_huge_log_takes_flat_memory(tools: &Server) {
    tools.sh("yes 'a line of forty bytes in a very big log' | head -n 2500000 > log; printf 'hit\\nend\\n' >> log");
    assert_eq!(
        grep(tools, "hit", json!({"context_lines": 1})),
        "log-2500000-a line of forty bytes in a very big log\nlog:2500001:hit\nlog-2500002-end\n"
    );
    assert!(tools.peak_memory() < 48);
}

#[test]
fn the_cr_of_a_crlf_is_no_part_of_the_line() {
    let tools = crate::harness::Site::new().serve(&[]);
    tools.site.put("f", "return x;\r\nreturn y\r\nreturn z \r\n");
    let grep = |pattern| tools.text("grep_search", json!({"path": "f", "pattern": pattern}));
    assert!(grep(r"return.*[^; ]$").starts_with("f:return y\n\n"));
    assert!(grep(r"return \w\s+$").starts_with("f:return z \n\n"));
}
