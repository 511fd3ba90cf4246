use serde_json::{Value, json};

use crate::harness::{Server, eventually};

on_every_runtime!(
    output_is_merged_and_ends_with_the_exit_code,
    a_background_child_lives_on,
    a_timeout_kills_the_whole_family,
    a_hangup_kills_the_command,
    truncation_leaves_valid_text,
    long_output_keeps_its_head_and_tail,
    nothing_waits_for_input,
    endless_output_takes_flat_memory,
    the_shell_is_bash_where_there_is_one,
    plain_words_do_what_the_shell_would,
    streamed_output_comes_before_the_command_ends,
    a_client_that_stops_reading_holds_up_no_other,
    commands_cannot_reach_the_workers_pipe,
);

fn exec_with(tools: &Server, params: Value) -> String {
    tools.text("exec_shell_command", params)
}

/// Zombies count as gone: reaping them is their parent's business.
fn is_running(tools: &Server, pid_file: &str) -> bool {
    let state = format!("cut -d' ' -f3 /proc/$(cat {pid_file})/stat 2>/dev/null || echo Z");
    tools.sh(&state) != "Z\n"
}

fn output_is_merged_and_ends_with_the_exit_code(tools: &Server) {
    assert_eq!(tools.exec("echo a; echo b >&2; echo c; exit 7"), "a\nb\nc\n\n[exit code: 7]");
    assert_eq!(tools.exec("kill -9 $$"), "\n[exit code: 137]");
    assert_eq!(tools.sh(r"printf 'a\377b'"), "a\u{FFFD}b");
    assert_eq!(tools.sh("yes | head -1"), "y\n");
    assert_contains!(tools.failure("exec", json!({"command": "a\0b"})), "NUL");
    assert_contains!(tools.failure("exec", json!({"command": " ".repeat(3 << 20)})), "too long");
}

fn a_background_child_lives_on(tools: &Server) {
    assert_eq!(tools.exec("sleep 40 & echo $! > pid; echo up"), "up\n\n[exit code: 0]");
    assert!(is_running(tools, "pid"));
    tools.sh("(until [ -e go ]; do sleep 0.05; done; seq 100000 && touch printed) &");
    tools.sh("touch go; until [ -e printed ]; do sleep 0.05; done");
}

fn a_timeout_kills_the_whole_family(tools: &Server) {
    let command = "setsid sleep 300 & echo $! > apart; (trap '' TERM; sleep 3; touch late) & wait";
    let reply = exec_with(tools, json!({"command": command, "timeout": 1}));
    assert_eq!(reply, "\n[exit code: 137] [exit due to timed out]");
    assert_eq!(tools.sh("sleep 3; ls"), "apart\n");
    assert!(!is_running(tools, "apart"));
}

fn a_hangup_kills_the_command(tools: &Server) {
    for stream in [false, true] {
        let params = json!({"command": "sleep 300 & echo $! > draft; mv draft pid; wait"});
        let connection = tools.begin(json!({"tool": "exec", "params": params, "stream": stream}));
        tools.sh("until [ -e pid ]; do sleep 0.05; done");
        assert!(is_running(tools, "pid"));
        drop(connection);
        eventually("the command is killed", || !is_running(tools, "pid"));
        tools.sh("rm pid");
    }
}

fn truncation_leaves_valid_text(tools: &Server) {
    for lead in ["", "a", "ab"] {
        tools.write("f", &format!("{lead}{}", "€".repeat(100_000)));
        let output = tools.sh("cat f");
        assert_contains!(output, "€\n[output truncated] ");
        assert_lacks!(output, "\u{FFFD}");
    }
}

fn long_output_keeps_its_head_and_tail(tools: &Server) {
    let reply = tools.exec("seq 200000; echo BAD >&2; exit 3");
    assert!(reply.starts_with("1\n2\n") && reply.ends_with("200000\nBAD\n\n[exit code: 3]"));
    assert!(reply.len() < 16_500);
    let reply = exec_with(tools, json!({"command": "printf 0123456789", "max_output_size": 4}));
    assert_eq!(reply, "01\n[output truncated] 6 bytes left out\n89\n[exit code: 0]");
}

fn nothing_waits_for_input(tools: &Server) {
    assert_eq!(tools.sh("cat"), "");
    assert_contains!(tools.sh_fails("read x </dev/tty"), "/dev/tty");
    // Git's editor, whether or not the runtime has git.
    assert_eq!(tools.sh("$GIT_EDITOR message && echo ended"), "ended\n");
}

fn endless_output_takes_flat_memory(tools: &Server) {
    let reply = exec_with(tools, json!({"command": "yes", "timeout": 2}));
    assert!(reply.ends_with("[exit due to timed out]"));
    let left_out = reply.split("[output truncated] ").nth(1).unwrap().split(' ').next().unwrap();
    assert!(left_out.parse::<u64>().unwrap() > 0);
    // However slow the machine, this much more passes through.
    tools.sh("yes | head -c 100000000");
    assert!(tools.peak_memory() < 40);
}

fn the_shell_is_bash_where_there_is_one(tools: &Server) {
    let has_bash = tools.exec("command -v bash").ends_with("[exit code: 0]");
    assert_eq!(tools.sh("[[ -n a ]] && echo ok"), "ok\n");
    assert_eq!(tools.sh("echo $BASH_VERSION") != "\n", has_bash);
}

/// A `;` makes any command go through the shell.
fn plain_words_do_what_the_shell_would(tools: &Server) {
    tools.sh("echo 'echo no interpreter line' > script; chmod +x script");
    for command in
        ["ls  -A .", "cat gone", "false", "no-such-program", "./script", "pwd", "A=1 cat"]
    {
        assert_eq!(tools.exec(command), tools.exec(&format!("{command};")), "{command}");
    }
}

fn streamed_output_comes_before_the_command_ends(tools: &Server) {
    let params =
        json!({"command": "echo first; until [ -e go ]; do sleep 0.05; done; echo second"});
    let mut events = tools.begin(json!({"tool": "exec", "params": params, "stream": true}));
    let mut seen = Server::read_until(&mut events, r#"data: {"chunk":"first\n"}"#);
    assert_contains!(seen, "content-type: text/event-stream");
    tools.sh("touch go");
    seen += &Server::read_until(&mut events, "data: {\"done\":true}\n\n");

    let data = seen.lines().filter_map(|line| line.strip_prefix("data: "));
    let data: Vec<Value> = data.map(|data| serde_json::from_str(data).unwrap()).collect();
    let text: String = data.iter().filter_map(|event| event["chunk"].as_str()).collect();
    assert_eq!(text, "first\nsecond\n\n[exit code: 0]");
}

fn a_client_that_stops_reading_holds_up_no_other(tools: &Server) {
    // Each NUL is six bytes of JSON, far more in all than the sockets hold.
    let command = "echo $$ > pid; exec cat /dev/zero";
    let params = json!({"command": command, "timeout": 2, "max_output_size": 8 << 20});
    let mut stalled =
        tools.begin(json!({"tool": "exec_shell_command", "params": params, "stream": true}));
    Server::read_until(&mut stalled, "chunk");
    eventually("the time limit holds all the same", || !is_running(tools, "pid"));
}

fn commands_cannot_reach_the_workers_pipe(tools: &Server) {
    let open = "for n in 3 4 5 6 7 8 9; do [ ! -e /proc/$$/fd/$n ] || echo $n; done";
    assert_eq!(tools.sh(&format!("exec 5</dev/null; {open}")), "5\n");
    assert_eq!(tools.sh(open), "");
}
