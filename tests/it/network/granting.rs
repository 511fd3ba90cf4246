//! Widening a running toolgate, and keeping that in the config's `projects`.

use serde_json::{Value, json};

use super::{fetch, request, send, tunnel};
use crate::harness::{Site, Website, descendants, eventually, free_port, kill};

behind_every_proxy!(a_host_and_a_port_are_granted_without_a_restart);

fn a_host_and_a_port_are_granted_without_a_restart(site: &Site, runtime: &str) {
    let (server, named, own) = (site.serve_on(runtime, &[]), Website::plain(), Website::plain());
    let (host, get) =
        (format!("api.localhost:{}", named.port), send(own.port, &request("GET /", "")));
    assert_contains!(server.exec(&format!("touch /tmp/kept; {}", tunnel(&host))), "403 Forbidden");
    assert_lacks!(server.exec(&get), "hello");

    site.says(&["grant", "--allow-net", &host, "--host-port", &own.port.to_string()]);
    assert_has!(site.last_call(), {"tool": "grant", "status": "done"});
    assert_contains!(server.sh(&format!("ls /tmp/kept && {}", tunnel(&host))), "hello");
    assert_contains!(server.sh(&get), "hello");
    let claims = server.send("POST", "/tools/explain", &[], r#"{"tool": "exec"}"#).json();
    assert_eq!(claims["network"], json!([host, format!("localhost:{}", own.port)]));
}

#[test]
fn a_grant_outlasts_the_worker_and_ends_offline_mode() {
    let (site, website) = (Site::new(), Website::plain());
    let server = site.serve(&[]);
    assert_eq!(server.sh("echo $CARGO_NET_OFFLINE"), "true\n");
    site.says(&["grant", "--host-port", &website.port.to_string()]);
    let check =
        format!("test -z \"$CARGO_NET_OFFLINE\" && {}", send(website.port, &request("GET /", "")));
    assert_contains!(server.sh(&check), "hello");
    descendants(server.pid()).into_iter().for_each(|pid| kill(pid, rustix::process::Signal::KILL));
    eventually("a new worker has it", || {
        server.post("exec", json!({"command": check}), &[]).body.contains("hello")
    });
}

#[test]
fn a_mount_is_granted_once_no_command_runs_and_ports_stay_published() {
    let (site, port) = (Site::new(), free_port());
    site.put("~/data/file", "outside\n");
    let (server, file) = (site.serve(&[]), site.path("~/data/file").display().to_string());
    assert_contains!(server.cannot_read(&file), "No such file");
    site.says(&["grant", &format!("--publish={port}:8000")]);
    server.text("process", json!({"action": "start", "command": "sleep 1000"}));
    assert_contains!(site.complains(&["grant", "--mount=../data"]), "a command is running");
    server.text("process", json!({"action": "kill", "id": 1}));

    assert_contains!(site.complains(&["grant", "--mount=~/missing"]), "missing");
    assert_contains!(site.says(&["grant", "--mount=../data"]), "a new sandbox");
    assert_contains!(server.read(&file), "outside");
    assert_contains!(server.cannot_write(&file), "Read-only");
    site.says(&["grant", "--mount=~/data:rw"]);
    server.sh(&format!("echo inside > {file}; touch new"));
    assert_eq!(site.get("~/data/file"), "inside\n");
    site.says(&["undo"]);
    assert_eq!(site.sh("ls"), "");

    let listen = "perl -MIO::Socket::INET -e 'print {IO::Socket::INET->new(Listen => 1, LocalPort => 8000)->accept} \"served\"'";
    server.text("process", json!({"action": "start", "command": listen}));
    eventually("it answers", || {
        site.sh(&format!("bash -c 'cat < /dev/tcp/127.0.0.1/{port}'")) == "served"
    });
}

#[test]
fn only_the_operator_grants_and_only_what_the_runtime_can_enforce() {
    let (site, website) = (Site::new(), Website::plain());
    let (server, host) = (site.serve(&[]), format!("api.localhost:{}", website.port));
    let body = json!({"allow_net": [host]});
    assert_contains!(server.send("POST", "/api/grants", &[], body.to_string()).error(401), "token");
    site.sh("cp $TOOLGATE own");
    assert_contains!(
        server.sh_fails(&format!("./own grant --allow-net {host}")),
        "no toolgate is running"
    );
    assert_contains!(server.exec(&tunnel(&host)), "403 Forbidden");
    for (bad, why) in [
        (json!({}), "name a host"),
        (json!({"allow_net": ["@pipy"]}), "unknown preset"),
        (json!({"mount": ["data"]}), "must start with"),
    ] {
        assert_contains!(server.operate("POST", "/api/grants", bad).error(400), why);
    }
    assert_has!(server.operate("POST", "/api/grants", body).json(), {"is_new_runtime": false, "saved_in": Value::Null});
    assert_contains!(server.sh(&tunnel(&host)), "hello");

    drop(server);
    let _server = site.serve(&["--tools-runtime=landlock"]);
    assert_contains!(
        site.complains(&["grant", "--allow-net=a.test"]),
        "cannot enforce --allow-net"
    );
}

#[test]
fn a_session_chooses_among_several_toolgates() {
    let (site, website) = (Site::new(), Website::plain());
    let (one, two, host) =
        (site.serve(&[]), site.serve(&[]), format!("api.localhost:{}", website.port));
    assert_contains!(site.complains(&["grant", "--allow-net", &host]), "choose one:\n  --session ");
    two.sh("true");
    site.says(&["grant", "--session=last", "--allow-net", &host]);
    assert_contains!(two.sh(&tunnel(&host)), "hello");
    assert_contains!(one.exec(&tunnel(&host)), "403 Forbidden");
}

#[test]
fn a_saved_grant_holds_in_this_project_alone_and_the_config_keeps_its_comments() {
    let (site, website) = (Site::new(), Website::plain());
    let (host, start) = (
        format!("api.localhost:{}", website.port),
        "// Mine.\r\n{\r\n  undo: { maxFileSize: '1m' }, // Small.\r\n",
    );
    let config = site.configure(format!("\u{FEFF}{start}}}\r\n"));
    site.put("~/other/${file}", "");
    let server = site.serve(&[]);
    for _ in 0..2 {
        site.says(&["grant", "--save", "--allow-net", &host, "--mount=~/other/${file}"]);
    }
    drop(server);
    let saved = site.get(&config);
    assert!(saved.starts_with(start) && saved.matches(&host).count() == 1, "{saved}");
    let server = site.serve(&[]);
    assert_contains!(fetch(&server, &format!("GET http://{host}/")), "hello");
    assert_eq!(server.sh("ls ~/other"), "${file}\n");
    assert_contains!(site.at("~/other").serve(&[]).exec(&tunnel(&host)), "403 Forbidden");
}

#[test]
fn an_answer_can_be_saved() {
    let (site, website) = (Site::new(), Website::plain());
    site.configure("{permissions: [{tool: 'exec', action: 'ask'}]}");
    let (server, get) = (site.serve(&[]), tunnel(&format!("api.localhost:{}", website.port)));
    std::thread::scope(|scope| {
        let call = scope.spawn(|| server.sh(&get));
        for _ in ["exec", "connect"] {
            site.says(&[
                "approvals",
                "allow",
                server.waiting(1)[0]["id"].as_str().unwrap(),
                "--save",
            ]);
        }
        assert_contains!(call.join().unwrap(), "hello");
    });
    assert_contains!(site.serve(&[]).sh(&get), "hello");
}

#[test]
fn a_saved_answer_holds_neither_on_the_host_nor_against_a_rule_that_did_not_ask() {
    let site = Site::new();
    let decision = |list: &str, flags: &[&str]| {
        site.configure(format!(
            "{{approvals: {{timeoutSeconds: 0.05}}, permissions: [{{tool: 'exec', action: 'ask'}}],
            projects: {{'~/project': {{{list}: ['exec']}}}}}}"
        ));
        site.serve(flags).post("exec", json!({"command": "echo r''an"}), &[]).body
    };
    assert_contains!(decision("alwaysAllow", &[]), "ran");
    assert_contains!(decision("alwaysAllow", &["--unsecure"]), "needs the operator's approval");
    assert_contains!(decision("alwaysAllowInChat", &[]), "needs the operator's approval");
}

#[test]
fn a_link_does_not_give_one_project_the_settings_of_another() {
    let site = Site::new();
    site.sh("mkdir sub");
    site.configure("{projects: {'~/project/sub': {sandbox: {extraEnv: {A: 'of sub'}}}}}");
    assert_eq!(site.at("sub").says(&["run", "printenv", "A"]), "of sub\n");
    site.says(&["run", "sh", "-c", "rmdir sub; ln -s . sub"]);
    assert_contains!(site.complains(&["run", "printenv", "A"]), "this leads through a link");
}

#[test]
fn a_project_lies_between_the_top_level_and_an_agent() {
    let site = Site::new();
    site.sh("mkdir sub ~/project2 ~/broken");
    site.configure(
        "{sandbox: {extraEnv: {A: 'top', B: 'top', C: 'top'}}, agents: {own: {sandbox: {extraEnv: {C: 'agent'}}}},
          projects: {'~/project': {sandbox: {extraEnv: {B: 'project', C: 'project'}}},
                     '~/broken': {sandbox: {extraEnv: {A: '${UNSET}'}}}}}",
    );
    let values = |folder| site.at(folder).says(&["run", "--as=own", "sh", "-c", "echo $A $B $C"]);
    assert_eq!(
        [values("."), values("sub"), values("~/project2")],
        ["top project agent\n", "top project agent\n", "top top agent\n"]
    );
    assert_contains!(
        site.at("~/broken").complains(&["run", "true"]),
        ":3: projects.~/broken.sandbox.extraEnv.A: the variable UNSET"
    );
    site.configure("{projects: {project: {}}}");
    assert_contains!(site.complains(&["run", "true"]), "starts with / or ~");
}
