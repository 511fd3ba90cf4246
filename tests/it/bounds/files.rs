use serde_json::{Value, json};

use super::{bounds, serve};
use crate::harness::Server;

fn grep(server: &Server, params: Value) -> String {
    server.text("grep_search", params)
}

fn start_process(server: &Server, command: &str, more: Value) -> String {
    let mut params = json!({"action": "start", "command": command, "timeout": 0.001});
    params.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    server.post("process", params, &[]).body
}

bounds! {
    page: "A page of `read_file`, or one line", "16 KiB", "cut, with a note", |site| {
        let (server, line) = (serve(site, &[]), "x".repeat(1023) + "\n");
        site.put("fits", line.repeat(16));
        site.put("long", line.repeat(17));
        assert_eq!(server.read("fits").len(), 16 << 10);
        assert_contains!(server.read("long"), "start_line=17");
    };
    whole_file: "A file to edit, or to read as base64", "32 MiB", "an error", |site| {
        let server = serve(site, &["--no-undo"]);
        site.put("f", "a\n".repeat((16 << 20) - 1) + "b\n");
        server.edit("f", "b", "bb");
        let edits = json!([{"old_text": "bb", "new_text": "b"}]);
        assert_contains!(server.failure("edit_file", json!({"path": "f", "edits": edits})), "past 32 MiB");
    };
    edits: "Edits in a call", "1,000", "an error", |site| {
        let server = serve(site, &[]);
        site.put("f", (0..1001).map(|n| format!("<{n}>")).collect::<String>());
        let edits = |count| json!({"path": "f", "edits": (0..count).map(|n| json!({"old_text": format!("<{n}>"), "new_text": ""})).collect::<Value>()});
        assert_contains!(server.failure("edit_file", edits(1001)), "1 to 1000");
        server.call("edit_file", edits(1000));
    };
    listing: "Paths listed, or matches on a page", "100", "cut", |site| {
        (0..101).for_each(|n| drop(site.put(&format!("f{n}"), "x\n")));
        let server = serve(site, &[]);
        assert_eq!(server.call("file_glob_search", json!({"path": ".", "limit": 999}))["entries"].as_array().unwrap().len(), 100);
        assert_contains!(grep(&server, json!({"path": ".", "pattern": "x"})), "Continue with offset=100");
    };
    context: "`context_lines`", "100", "lowered", |site| {
        site.put("f", "x\n".to_owned() + &"y\n".repeat(200));
        assert_eq!(grep(&serve(site, &[]), json!({"path": "f", "pattern": "x", "context_lines": 999})).matches("-y\n").count(), 100);
    };
    page_of_matches: "A page of matches", "64 KiB", "no further match", |site| {
        site.put("f", format!("x\n{}", format!("{}\n", "y".repeat(400)).repeat(9)).repeat(99));
        let found = grep(&serve(site, &[]), json!({"path": "f", "pattern": "x", "context_lines": 4}));
        assert!((60 << 10..72 << 10).contains(&found.len()) && found.contains("Continue with offset="), "{}", found.len());
    };
    ignore_file: "A file of ignore rules that a search reads", "1 MiB", "the rest has no effect", |site| {
        site.sh("git init -q && touch early late");
        site.put(".gitignore", format!("early\n#{}\nlate\n", "x".repeat(1 << 20)));
        let found = serve(site, &["--no-undo"]).text("file_glob_search", json!({"path": "."}));
        assert!(found.starts_with(".gitignore\nlate\n\n"), "{found}");
    };
    shown_line: "A line shown by grep", "500 bytes", "a window around the match", |site| {
        site.put("f", format!("{0}x{0}", "y".repeat(9999)));
        let found = grep(&serve(site, &[]), json!({"path": "f", "pattern": "x"}));
        assert!(found.len() < 600 && found.contains("yxy"), "{found}");
    };
    searched_line: "A line searched, with its context", "64 MiB", "the file is named as unfinished", |site| {
        site.put("fits", "y".repeat(60 << 20) + "x");
        site.put("long", "y".repeat(65 << 20) + "x");
        let found = grep(&serve(site, &["--no-undo"]), json!({"path": ".", "pattern": "x"}));
        assert!(found.starts_with("fits:") && found.contains("[not searched to its end: long"), "{found}");
    };
    pattern: "A pattern", "16 KiB", "an error", |site| {
        let (server, params) = (serve(site, &[]), |size| json!({"path": ".", "pattern": "x".repeat(size)}));
        grep(&server, params(16 << 10));
        assert_contains!(server.failure("grep_search", params((16 << 10) + 1)), "longer than 16384");
    };
    glob: "A search's glob", "16 KiB", "an error", |site| {
        let (server, params) = (serve(site, &[]), |size| json!({"path": ".", "include": "x".repeat(size)}));
        server.call("file_glob_search", params(16 << 10));
        assert_contains!(server.failure("file_glob_search", params((16 << 10) + 1)), "longer than 16384");
    };
    quoted_path: "A path that an error repeats", "512 bytes", "its middle is cut", |site| {
        let server = serve(site, &[]);
        assert_contains!(server.cannot_read(&"x".repeat(512)), "x".repeat(512));
        assert_contains!(server.cannot_read(&"x".repeat(600)), "x[… 88 bytes cut …]x");
    };
    worker_error: "An error of a file or search tool", "8 KiB", "its middle is cut", |site| {
        let error = serve(site, &[]).failure("grep_search", json!({"path": ".", "pattern": "x".repeat(15_000) + "("}));
        assert!(error.len() < 9 << 10 && error.contains("bytes cut") && error.contains("unclosed group"), "{error:.300}");
    };
    writer: "An edit's wait for a program that has the file open for writing", "1 s", "an edit in place, or an error if the program is writing", |site| {
        let server = serve(site, &[]);
        server.sh("echo a > f; (until test -e stop; do echo more; sleep 0.02; done; exec >&-; touch closed) >> f 2>&1 &");
        assert_contains!(server.failure("edit_file", json!({"path": "f", "edits": [{"old_text": "a", "new_text": "b"}]})), "is writing to it");
        server.sh("touch stop; until test -e closed; do sleep 0.01; done");
        server.edit("f", "a", "b");
    };
    old_line_ends: "The part of a file whose line ends `write_file` compares", "1 MiB", "not compared", |site| {
        let server = serve(site, &[]);
        let note = |size| server.call("write_file", json!({"path": site.put("f", "x".repeat(size) + "\r\n"), "content": "\n"}))["note"].take();
        assert!(note((1 << 20) - 2).is_string() && note(1 << 20).is_null());
    };
    near_miss: "Entries searched for a missing file's name", "5,000, or 0.25 s", "no advice", |site| {
        let server = serve(site, &["--no-undo"]);
        site.put("deep/wanted", "");
        assert_contains!(server.cannot_read("wanted"), "deep/wanted");
        site.sh("seq 5000 | xargs touch");
        assert_lacks!(server.cannot_read("wanted"), "deep/wanted");
    };
    skipped_entries: "Skipped entries checked after an empty search", "5,000, or 0.25 s", "their folder is named as not searched", |site| {
        let (server, params) = (serve(site, &["--no-undo"]), json!({"path": ".", "include": "wanted"}));
        site.put("dist/deep/wanted", "");
        assert_contains!(server.text("file_glob_search", params.clone()), "dist/deep/wanted");
        site.sh("cd dist; seq 5000 | xargs touch");
        assert_contains!(server.text("file_glob_search", params), "[not searched (in a folder of generated files): dist/.");
    };
    skipped_bytes: "Skipped content checked after an empty search", "8 MiB", "the file is named as not searched", |site| {
        let server = serve(site, &["--no-undo"]);
        let search = |size: usize| {
            site.put("f", "\0".repeat(size - 1) + "x");
            grep(&server, json!({"path": ".", "pattern": "x"}))
        };
        assert_contains!(search(8 << 20), "[matches, but was skipped (binary): f]");
        assert_contains!(search((8 << 20) + 1), "[not searched (binary): f]");
    };
    env_files: "Entries searched for readable `.env` files", "50,000, or 0.25 s, or 100 found", "the banner says that there may be more", |site| {
        site.sh("git init -q; echo '.env*' > .gitignore; touch .env.a; mkdir -p big/deep; touch big/deep/.env");
        assert_contains!(serve(site, &["--no-undo"]).banner, ".env.a, big/deep/.env, which");
        site.sh("cd big; seq 50000 | xargs touch");
        assert_contains!(serve(site, &["--no-undo"]).banner, ".env.a and perhaps more, which");
        site.sh("seq -f .env.%g 100 | xargs touch");
        assert_contains!(serve(site, &["--no-undo"]).banner, "and at least 92 more, which git ignores; hide with --hide '.env*'");
    };
    date_format: "A date's `format`, or `wait_for`", "1 KiB", "an error", |site| {
        let server = serve(site, &[]);
        server.call("get_datetime", json!({"format": "x".repeat(1024)}));
        assert_contains!(server.failure("get_datetime", json!({"format": "x".repeat(1025)})), "longer than 1024");
        assert_contains!(start_process(&server, "true", json!({"wait_for": "x".repeat(1025)})), "longer than 1024");
    };
    command: "A command", "under 128 KiB", "an error", |site| {
        let (server, command) = (serve(site, &[]), |size: usize| format!("true # {}", "x".repeat(size)));
        server.sh(&command(127 << 10));
        assert_contains!(server.failure("exec", json!({"command": command(128 << 10)})), "too long");
    };
    output: "`max_output_size`", "8 MiB", "lowered", |site| {
        let output = serve(site, &[]).text("exec_shell_command", json!({"command": "yes | head -c 20000000", "max_output_size": 1 << 30}));
        assert!((8 << 20..(8 << 20) + 200).contains(&output.len()), "{}", output.len());
    };
    processes: "Processes of the `process` tool, in one runtime", "64", "ended ones are forgotten; then an error", |site| {
        let server = serve(site, &[]);
        (0..64).for_each(|_| assert_contains!(start_process(&server, "sleep 600", json!({})), "running"));
        assert_contains!(start_process(&server, "sleep 600", json!({})), "64 processes are running");
    };
    unread_output: "A process's unread output", "1 MiB", "the oldest is dropped, with a note", |site| {
        let server = serve(site, &[]);
        start_process(&server, "sleep 0.2; seq 1000000; touch done", json!({}));
        crate::harness::eventually("it is done", || site.path("done").exists());
        let output = server.text("process", json!({"action": "read", "id": 1}));
        assert!(output.contains("dropped") && output.contains("\n1000000\n") && output.len() < 20 << 10, "{output:.300}");
    };
    image: "An image that MCP returns", "5 MiB", "an error", |site| {
        let mut client = crate::harness::McpClient::start(super::capped(site, &["mcp", "--tools=read"]), "2025-11-25", json!({}));
        let mut read = |size: usize| client.call("read", json!({"path": site.put("a.png", [&b"\x89PNG"[..], &vec![0; size - 4]].concat())}))["content"][0].take();
        assert_eq!(read(5 << 20)["type"], "image");
        assert_contains!(read((5 << 20) + 1).to_string(), "past the limit");
    };
}
