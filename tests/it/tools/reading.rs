use serde_json::json;

use crate::harness::Server;

on_every_runtime!(
    ranges_are_inclusive_and_can_be_numbered,
    a_long_file_comes_in_pages_of_whole_lines,
    a_line_longer_than_a_page_is_cut_between_characters,
    what_is_no_text_file_is_refused_by_kind,
    a_huge_file_costs_only_the_lines_asked_for,
    saved_forms_read_as_plain_text,
    tilde_is_the_runtimes_home,
);

fn ranges_are_inclusive_and_can_be_numbered(tools: &Server) {
    tools.write("f", "a\nb\nc");
    tools.write("empty", "");
    assert_eq!(tools.read("f"), "a\nb\nc\n");
    assert_eq!(tools.read("empty"), "");
    let middle = json!({"path": "f", "start_line": 2, "end_line": 9, "append_loc": true});
    assert_eq!(tools.text("read_file", middle), "2→b\n3→c\n");
    assert_contains!(
        tools.failure("read_file", json!({"path": "f", "start_line": 4})),
        "it has 3 lines"
    );
    let backwards = json!({"path": "f", "start_line": 3, "end_line": 2});
    assert_contains!(tools.failure("read_file", backwards), "end_line 2 is before start_line 3");
}

fn a_long_file_comes_in_pages_of_whole_lines(tools: &Server) {
    let content: String = (1..=9000).map(|n| format!("line {n}\n")).collect();
    tools.write("f", &content);
    let (mut joined, mut next) = (String::new(), "1".to_owned());
    loop {
        let page = tools.text("read_file", json!({"path": "f", "start_line": next}));
        let Some((lines, note)) = page.split_once("[output truncated; continue with start_line=")
        else {
            break joined += &page;
        };
        assert!(lines.len() <= 16 << 10 && lines.ends_with('\n'));
        joined += lines;
        next = note.strip_suffix("]\n").unwrap().to_owned();
    }
    assert!(joined == content && next != "1");
    assert_contains!(tools.text("read", json!({"path": "f"})), "continue with offset=");
}

fn a_line_longer_than_a_page_is_cut_between_characters(tools: &Server) {
    tools.write("f", &format!("{}\nnext\n", "€".repeat(10_000)));
    let page = tools.read("f");
    assert!(page.starts_with(&format!("{}\n[output truncated: line 1 is cut", "€".repeat(5461))));
    assert_contains!(page, "start_line=2");
}

fn what_is_no_text_file_is_refused_by_kind(tools: &Server) {
    tools.sh("mkfifo fifo && ln -s loop loop");
    tools.put_bytes("binary", b"\x7FELF\0\0\x01");
    assert_contains!(tools.cannot_read("/dev/zero"), "it is a device");
    assert_contains!(tools.cannot_read("fifo"), "it is a FIFO");
    assert_contains!(tools.cannot_read("."), "it is a folder");
    assert_contains!(tools.cannot_read("binary"), "it is a binary file of 7 bytes");
    assert_contains!(tools.cannot_read("loop"), "symbolic links");
    assert_eq!(tools.cannot_read("nothing"), "cannot read nothing: No such file or directory");
    assert_contains!(tools.failure("grep_search", json!({"path": "fifo", "pattern": "a"})), "FIFO");
}

fn a_huge_file_costs_only_the_lines_asked_for(tools: &Server) {
    tools.sh("seq 5000 > f && truncate -s 1G f");
    assert_eq!(tools.text("read_file", json!({"path": "f", "end_line": 3})), "1\n2\n3\n");
    assert_contains!(
        tools.failure("read_file", json!({"path": "f", "start_line": 6000})),
        "5001 lines"
    );
    let whole = tools.post("read_file", json!({"path": "f"}), &[("x-resp-type", "base64")]);
    assert_contains!(whole.body, "past 32 MiB");
    assert!(tools.peak_memory() < 40);
}

fn saved_forms_read_as_plain_text(tools: &Server) {
    for saved in [&b"\xEF\xBB\xBF\xC3\xBCber\n"[..], b"\xFCber\n", b"\xFF\xFE\xFC\0b\0e\0r\0"] {
        tools.put_bytes("f", saved);
        assert_eq!(tools.read("f"), "über\n");
        assert_contains!(
            tools.text("grep_search", json!({"path": ".", "pattern": "^über"})),
            "f:über\n"
        );
    }
}

fn tilde_is_the_runtimes_home(tools: &Server) {
    let name = format!("~/toolgate-test-{}", fastrand::u64(..));
    tools.write(&name, "at home\n");
    assert_eq!(tools.sh(&format!("cat {name}; rm {name}; ls")), "at home\n");
}
