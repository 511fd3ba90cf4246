//! A launched client in the user's terminal.

use super::{launch, with_own_client};
use crate::chat::scripted::Model;
use crate::harness::{Keyboard, Site, eventually};

#[test]
fn a_pipe_and_the_exit_code_are_the_clients() {
    let (site, model) = (with_own_client(Site::new(), ""), Model::with(Vec::new()));
    let input = std::fs::File::open(site.put("~/prompt", "piped\n")).unwrap();
    let ran = launch(&site, &model, &[], "cat; exit 7").stdin(input).output().unwrap();
    assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(7), &b"piped\n"[..]));
}

#[test]
fn ctrl_z_gives_the_shell_back_and_fg_resumes() {
    let site = with_own_client(Site::new(), "");
    site.put(
        "client",
        "trap 'stty size' CONT; trap 'exit 3' INT; echo ready; while :; do sleep 0.05; done",
    );
    let mut keyboard = Keyboard::running(&site, "OWN_KEY=dummy PS1='prompt> ' exec bash --norc -i");
    keyboard.type_until("", "prompt> ");
    keyboard.type_until("\"$TOOLGATE\" launch own -- '. ./client'\n", "ready");
    keyboard.type_until("\x1a", "Stopped");
    keyboard.resize(40, 120);
    keyboard.type_until("fg\n", "40 120");
    eventually("the terminal is raw again", || keyboard.is_raw());
    keyboard.type_until("\x03", "0 steps");
    keyboard.type_until("echo code $?; exit\n", "code 3");
}

#[test]
fn a_waiting_approval_rings_and_writes_nothing_on_the_screen() {
    let site = Site::with_repository();
    site.configure("{permissions: [{tool: 'git', action: 'ask'}], profiles: {own: {program: 'git', args: ['branch']}}}");
    let mut keyboard = Keyboard::open(&site, "launch own --tools=git");
    let screen = keyboard.type_until("", "\x07\x07");
    let (before, title) = screen.split_once("\x1b]2;").unwrap();
    assert_lacks!(before, "waits for approval");
    site.says(&[
        "approvals",
        "allow",
        title.split('\x07').next().unwrap().rsplit(' ').next().unwrap(),
    ]);
    keyboard.type_until("", "main");
}
