use rustix::process::Signal;
use serde_json::{Value, json};
use toolgate_protocol::launcher::AS_WORKER;

use super::with_probe;
use crate::harness::{Server, Site, eventually, is_alive};

const RUNTIMES_ELSEWHERE: [&str; 7] = [
    "docker:localhost/busybox:1",
    "podman:localhost/busybox:1",
    "k8s:localhost/busybox:1",
    "docker-container:toolgate-test",
    "podman-container:toolgate-test",
    "k8s-pod:default/toolgate-test",
    "ssh:testbox",
];

fn serve(more_in_tool: &str) -> Server {
    with_probe(Site::new(), more_in_tool).serve(&["--tools=probe"])
}

fn a_plugin_works(site: Site, runtime: &str) {
    let site = with_probe(site, "");
    let server = site.serve_on(runtime, &["--tools=probe"]);
    let host_file = site.put("~/host-only", "from the host\n");
    assert_eq!(
        server.exec(&format!("probe 'cat {host_file}; exit 7'")),
        "from the host\n\n[exit code: 7]",
        "{runtime}"
    );
    let log = site.log(&[]);
    assert_has!(log[1], {"tool": "probe", "parent": log[0]["id"], "exit_code": 7});

    assert_eq!(server.sh("probe 'echo out; echo err >&2' 2>&1 >/dev/null"), "err\n");
    server.sh("head -c 3000000 /dev/urandom > in; probe cat < in | cmp - in");
    assert_eq!(
        server.sh("cd $TOOLGATE_TOOLS/packages; find . -type f; cat probe/SKILL.md"),
        "./probe/SKILL.md\nHow to probe\n"
    );
    let back = r#"mkdir sub; cd sub; echo inside > file; probe '"$TOOLGATE_EXEC" sh -c "cat file; command -v probe"'"#;
    assert!(
        server.exec(back).starts_with("inside\n\n[exit code: 1"),
        "{runtime}: {}",
        server.exec(back)
    );

    let copied = server.exec("cp $TOOLGATE_TOOLS/bin/probe ./gh && ./gh issue list");
    assert_eq!(copied, "toolgate: this agent has no plugin gh\n\n[exit code: 126]");
    let folder = server.sh("printf %s $TOOLGATE_TOOLS");
    drop(server);
    assert!(folder == "/tools" || !std::path::Path::new(&folder).exists(), "{folder} is left");
}

#[test]
fn a_plugin_works_on_this_machine() {
    ["sandbox", "landlock", "host"]
        .into_iter()
        .for_each(|runtime| a_plugin_works(Site::new(), runtime));
}

mod backends {
    use super::*;

    #[test]
    #[ignore = "needs .ci/backends"]
    fn a_plugin_works_everywhere_else() {
        RUNTIMES_ELSEWHERE
            .into_iter()
            .for_each(|runtime| a_plugin_works(Site::with_backends(), runtime));
    }
}

#[test]
fn a_handler_gets_a_clean_environment_and_its_agents_config() {
    let site = with_probe(Site::new(), "");
    site.configure(
        "{plugins: {probe: {config: {size: 2, deep: {b: 2}, token: 'hunter2-secret'}}}, agents: {
            one: {tools: ['probe'], pluginConfigs: {probe: {deep: {list: [3]}}}}, none: {}}}",
    );
    let run = |script| site.says(&["run", "--as=one", "probe", script]);
    let config: Value = serde_json::from_str(&run("echo $TOOLGATE_PLUGIN_CONFIG")).unwrap();
    assert_eq!(
        config,
        json!({"size": 2, "deep": {"a": 1, "list": [3], "b": 2}, "token": "[secret: token]"})
    );
    assert_eq!(run("case $TOOLGATE_PLUGIN_CONFIG in *hunter2-sec*) echo real; esac"), "real\n");
    let names = run("tr '\\0' '\\n' < /proc/$$/environ | cut -d= -f1 | sort | xargs");
    assert_eq!(
        names,
        "PATH TOOLGATE_AGENT TOOLGATE_CWD TOOLGATE_EXEC TOOLGATE_PLUGIN_CONFIG TOOLGATE_PLUGIN_DATA\n"
    );
    assert_eq!(
        run("echo $TOOLGATE_AGENT $TOOLGATE_CWD ${PWD##*/}"),
        format!("one {} probe\n", site.workspace.display())
    );

    site.says(&["run", "--as=one", "cp", "/tools/bin/probe", "probe"]);
    let output = site.toolgate(&["run", "--as=none", "./probe", "touch ~/ran"]).output().unwrap();
    assert_eq!(output.status.code(), Some(126));
    assert_contains!(crate::harness::stderr(&output), "this agent has no plugins");
}

#[test]
fn only_the_operator_sees_the_stderr_of_a_secrets_command() {
    for jail in [false, true] {
        let site = Site::new();
        let script = site.put("~/token.sh", "echo unknown-token");
        let secret = format!("{{command: ['sh', '{script}'], hosts: ['a.localhost']}}");
        let site = with_probe(site, &format!("jail: {jail}, secrets: {{TOKEN: {secret}}}"));
        let server = site.serve(&["--tools=probe"]);
        server.sh("probe 'test -n \"$TOKEN\"'");

        site.put("~/token.sh", "echo expired: unknown-token >&2; exit 1");
        for said in [server.sh_fails("probe true"), json!(site.log(&[])).to_string()] {
            assert_contains!(said, "`sh` gave no secret for probe");
            assert_lacks!(said, "unknown-token");
        }
        assert_contains!(server.stop(Signal::TERM).1, "expired: unknown-token");
    }
}

#[test]
fn no_argument_that_a_handler_forwards_makes_a_worker_on_the_host() {
    let server = with_probe(Site::new(), "").serve(&["--tools=probe"]);
    let forward = r#"probe '"$TOOLGATE_EXEC" "$@"' sh"#;
    assert_eq!(server.sh(&format!("{forward} echo inside")), "inside\n");
    let refused = server.sh_fails(&format!("{forward} {AS_WORKER} < /dev/null"));
    assert_contains!(refused, format!("{AS_WORKER}: command not found"));
    server.exec(&format!("probe {AS_WORKER} < /dev/null"));
    assert_has!(server.site.last_call(), {"tool": "probe", "params": {"args": [AS_WORKER]}});
}

#[test]
fn the_exec_tool_names_the_plugins_and_a_login_shell_keeps_them() {
    let server = with_probe(Site::new(), "").serve(&["--tools=probe,git"]);
    assert_contains!(
        server.get("/tools", &[]).body,
        r"\nprobe: Probes ($TOOLGATE_TOOLS/packages/probe/SKILL.md)\ngit: "
    );
    assert_contains!(server.sh("bash -lc 'command -v git'"), "/tools/bin/git\n");
    let claims = server.send("POST", "/tools/explain", &[], r#"{"tool": "exec"}"#).json();
    assert_contains!(claims["not_enforced"].to_string(), "for probe (it runs on this machine");
}

#[test]
fn output_streams_and_signals_and_time_limits_reach_the_handler() {
    let server = serve("");
    let process = |params| server.text("process", params);
    let command = "exec probe 'trap \"echo caught; exit 5\" TERM; read word; echo got $word; sleep 600 & wait'";
    process(json!({"action": "start", "command": command, "timeout": 0}));
    process(json!({"action": "write", "id": 1, "input": "this\n", "wait_for": "got this"}));
    assert_eq!(process(json!({"action": "kill", "id": 1})), "caught\n\n[process 1: exit code 5]");

    let pid = server.site.path("pid");
    let stubborn = format!("probe 'trap \"\" TERM; sleep 600 & echo $! > {}; wait'", pid.display());
    let call = server.begin(json!({"tool": "exec", "params": {"command": stubborn}}));
    eventually("it runs", || std::fs::read_to_string(&pid).is_ok_and(|text| text.ends_with('\n')));
    drop(call);
    eventually("its child is dead", || !is_alive(server.site.get("pid").trim().parse().unwrap()));
    assert_has!(server.site.last_call(), {"tool": "probe", "status": "cancelled"});

    assert_contains!(
        serve("timeoutSeconds: 1").exec("probe 'sleep 600'"),
        "timed out after 1s\n\n[exit code: 124]"
    );
}

#[test]
#[ignore = "needs Python"]
fn garbage_and_bad_handlers_harm_no_other_call() {
    let server = serve("");
    let _hanging =
        server.begin(json!({"tool": "exec", "params": {"command": "probe 'sleep 600'"}}));
    let _flooding =
        server.begin(json!({"tool": "exec", "params": {"command": "probe yes | sleep 600"}}));
    server.write(
        "talk.py",
        r"import os, socket
def send(data):
    s = socket.socket(socket.AF_UNIX); s.connect('/tools/socket'); s.sendall(data); return s
idle = [send(b'') for _ in range(20)]
for data in [b'\xff' * 64, b'\x03\0\0\0\xff\xff\xff', b'\x10\0\0\0a', b'GET / HTTP/1.1\r\n\r\n']:
    send(data).close()
call = b'\x02gh\0\x01/\0\0\0'
reply = send(len(call).to_bytes(4, 'little') + call).makefile('rb').read()
print(b'has no plugin gh' in reply, reply.endswith(b'\xfc\x01'), flush=True)
os.system('probe \'echo fine\'')",
    );
    assert_eq!(server.sh("python3 talk.py"), "True True\nfine\n");
    assert_eq!(server.exec("probe 'kill -SEGV $$'"), "\n[exit code: 139]");
    assert_eq!(server.sh("probe yes | head -c 200000000 | wc -c"), "200000000\n");
    assert!(server.peak_memory() < 80);
}

#[test]
fn rules_and_command_lists_go_by_the_leading_words() {
    let site = Site::new();
    site.put(
        "~/say/plugin.json",
        "{name: 'say', tools: {say: {run: ['echo'], globalOptions: {'-C': 1}}}}",
    );
    site.configure(
        "{plugins: {say: {path: '~/say', config: {allowedCommands: ['a', 'b', 'c'], denyCommands: ['a no']}}},
          permissions: [{tool: 'say', args: ['b'], action: 'deny'}, {tool: 'say', args: ['c'], action: 'ask'}]}",
    );
    let server = site.serve(&["--tools=say"]);
    assert_eq!(server.sh("say -C b a yes"), "-C b a yes\n");
    for (words, why) in [
        ("d", "its allowedCommands"),
        ("a -C x no", "`a no` is in its deniedCommands"),
        ("-C x b", "the rule permissions[0] says deny to `say b`"),
        ("-X a b", "past the unknown option -X"),
    ] {
        let refused = server.exec(&format!("say {words}"));
        assert!(refused.contains(why) && refused.ends_with("[exit code: 126]"), "{refused}");
        assert_has!(site.last_call(), {"tool": "say", "decision": "deny"});
    }
    assert_contains!(
        site.says(&["explain", "--tools=all,say", "say", r#"["c"]"#]),
        "decision  ask"
    );
    std::thread::scope(|scope| {
        let call = scope.spawn(|| server.sh("say c 1"));
        let asked = server.waiting(1).remove(0);
        assert_has!(asked, {"tool": "say", "params": {"args": ["c", "1"]}});
        server.answer(&asked, json!({"decision": "allow"}));
        assert_eq!(call.join().unwrap(), "c 1\n");
    });
}
