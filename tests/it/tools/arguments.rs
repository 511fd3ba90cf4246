use serde_json::json;

use crate::harness::Server;

on_every_runtime!(
    quoted_and_null_arguments_are_understood,
    a_wrong_argument_is_named,
    edits_may_be_a_string_or_one_object,
    arguments_cut_off_run_nothing,
    the_working_directory_comes_from_the_header_alone,
    the_date_takes_a_format,
);

fn quoted_and_null_arguments_are_understood(tools: &Server) {
    tools.write("f", "a\n.\n");
    assert_eq!(
        tools.text("read_file", json!({"path": "f", "start_line": "2", "end_line": null})),
        ".\n"
    );
    assert_eq!(
        tools.text("read_file", json!({"path": "f", "start_line": 2.0, "end_line": -1})),
        ".\n"
    );
    let found = tools.text("grep_search", json!({"path": "f", "pattern": ".", "literal": "true"}));
    assert_eq!(found, "f:.\n\n---\nTotal matches: 1\n");
    let reply = tools.text("exec_shell_command", json!({"command": "true", "timeout": 5.0}));
    assert_eq!(reply, "\n[exit code: 0]");
}

fn a_wrong_argument_is_named(tools: &Server) {
    let refusal = |tool, params| tools.post(tool, params, &[]).error(400);
    assert_eq!(
        refusal("read_file", json!({"path": "f", "start_line": "two"})),
        r#"invalid arguments for read_file: start_line: invalid type: string "two", expected an integer"#
    );
    assert_contains!(refusal("read_file", json!({"path": 7})), "path: invalid type");
    assert_contains!(refusal("read_file", json!({})), "missing field `path`");
    assert_contains!(refusal("read_file", json!(["f"])), "must be a JSON object");
    let half = json!({"path": "f", "edits": [{"old_text": "a"}]});
    assert_contains!(refusal("edit_file", half), "edits[0]: missing field `new_text`");
}

fn edits_may_be_a_string_or_one_object(tools: &Server) {
    let edit = |old, new| json!({"old_text": old, "new_text": new});
    tools.write("f", "a\n");
    for edits in [
        json!([edit("a", "b")]).to_string().into(),
        edit("b", "c"),
        edit("c", "d").to_string().into(),
    ] {
        tools.call("edit_file", json!({"path": "f", "edits": edits}));
    }
    assert_eq!(tools.read("f"), "d\n");
}

fn arguments_cut_off_run_nothing(tools: &Server) {
    let content = |arguments: &str| {
        let call = json!({"id": "1", "function": {"name": "exec", "arguments": arguments}});
        let reply = tools.send("POST", "/tools?format=openai", &[], call.to_string()).json();
        reply["content"].as_str().unwrap().to_owned()
    };
    assert_contains!(content(r#"{"command": "touch whole"}"#), "[exit code: 0]");
    assert_contains!(content(r#"{"command": "touch cut""#), "the JSON is cut off");
    assert_eq!(tools.sh("ls"), "whole\n");
}

fn the_working_directory_comes_from_the_header_alone(tools: &Server) {
    tools.write("sub dir/f", "inner\n");
    tools.write("f", "outer\n");
    let root = tools.call("get_info", json!({}))["cwd"].as_str().unwrap().to_owned();
    let inside = |tool, params| tools.post(tool, params, &[("x-tool-cwd", "sub dir")]).json();
    assert_eq!(inside("read_file", json!({"path": "f"}))["plain_text_response"], "inner\n");
    assert_eq!(inside("get_info", json!({}))["cwd"], format!("{root}/sub dir"));
    assert_contains!(inside("exec", json!({"command": "cat f"})).to_string(), "inner");

    let smuggled =
        json!({"path": "f", "cwd": "sub dir", "runtime": "ssh:x", "resp_type": "base64"});
    assert_eq!(tools.text("read_file", smuggled), "outer\n");
    let nowhere = tools.post("exec", json!({"command": "touch ran"}), &[("x-tool-cwd", "gone")]);
    assert_contains!(nowhere.body, "cannot use the working directory gone: No such file");
    assert_eq!(tools.sh("ls"), "f\nsub dir\n");
}

fn the_date_takes_a_format(tools: &Server) {
    let date = |params| tools.call("get_datetime", params)["result"].as_str().unwrap().to_owned();
    let shape = date(json!({})).replace(|c: char| c.is_ascii_digit(), "0");
    assert_eq!(shape, "0000-00-00T00:00:00Z");
    let [before, now, after] =
        [tools.sh("date +%s"), date(json!({"format": "%s"})), tools.sh("date +%s")]
            .map(|seconds| seconds.trim().parse::<u64>().unwrap());
    assert!(before <= now && now <= after);
    assert_eq!(date(json!({"format": "%Z %%"})), "UTC %");
    assert_contains!(tools.failure("get_datetime", json!({"format": "%!"})), "invalid format");
}
