//! `toolgate run`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rustix::process::Signal;

use crate::harness::{Keyboard, Site, kill, stderr, stdout};

#[test]
fn stdio_arguments_and_the_exit_code_pass_through() {
    let site = Site::new();
    let script = r#"printf '%s|' "$@"; echo err >&2; exit 9"#;
    let output = site
        .toolgate(&["run", "--", "sh", "-c", script, "sh", "a b", "$x", "--help"])
        .output()
        .unwrap();
    assert_eq!((stdout(&output), stderr(&output)), ("a b|$x|--help|".into(), "err\n".into()));
    assert_eq!(output.status.code(), Some(9));

    site.sh(r#"head -c 5000000 /dev/urandom > in; "$TOOLGATE" run -- cat < in > out; cmp in out"#);
    assert_eq!(site.sh(r#"echo 'echo $((6 * 7))' | "$TOOLGATE" run"#), "42\n");
    assert_eq!(
        site.sh(r#""$TOOLGATE" run -- yes | head -1; yes | "$TOOLGATE" run -- head -1"#),
        "y\ny\n"
    );
}

#[test]
fn a_program_that_cannot_start_fails_as_in_a_shell() {
    let site = Site::new();
    site.put("plain", "");
    for (args, code, message) in [
        (&["run", "nowhere"][..], 127, "nowhere: command not found"),
        (&["run", "./plain"], 126, "./plain: Permission denied"),
        (&["run", "--read-only", "true"], 125, "is read-only (--read-only)"),
        (&["run", "touch", "/usr/f"], 1, "toolgate: note: the sandbox allows writes only to"),
    ] {
        let output = site.toolgate(args).output().unwrap();
        assert_contains!(stderr(&output), message);
        assert_eq!(output.status.code(), Some(code));
    }
}

#[test]
fn signals_pass_through_even_behind_unread_input() {
    let site = Site::new();
    for (trap, signal, code) in [("trap 'exit 5' TERM", Signal::TERM, 5), (":", Signal::INT, 130)] {
        let script = format!("{trap}; echo up; while :; do sleep 0.1; done");
        let mut command = site.toolgate(&["run", "--", "sh", "-c", &script]);
        command
            .stdin(File::open("/dev/zero").unwrap())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        kill(child.id(), signal);
        assert_eq!(child.wait().unwrap().code(), Some(code));
    }
}

#[test]
fn the_interactive_shell_has_a_terminal_job_control_and_the_windows_size() {
    let site = Site::new();
    let mut keyboard = Keyboard::open(&site, "run");
    keyboard.type_until("echo $((0 + 1))st\r", "1st");
    assert!(keyboard.is_raw());
    keyboard.type_until("stty size\r", "30 100");
    keyboard.resize(40, 120);
    keyboard.type_until(
        "until [ \"$(stty size)\" = '40 120' ]; do sleep 0.05; done; echo $((1 + 1))nd\r",
        "2nd",
    );

    keyboard.type_until("sh -c 'echo $((2 + 1))rd; exec sleep 300'\r", "3rd");
    keyboard.type_until("\x1A", "Stopped");
    keyboard.type_until("sh -c 'echo $((2 + 2))th; exec sleep 300'\r", "4th");
    keyboard.type_until("\x03", "^C");
    keyboard.type_until("echo status $?\r", "status 130");

    keyboard.master.write_all(b"exec sh -c 'exit 3'\r").unwrap();
    assert_eq!(keyboard.child.wait().unwrap().code(), Some(3));
    assert!(!keyboard.is_raw());
}
