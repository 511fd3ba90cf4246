//! Named agents, and who may act as which.

use serde_json::json;

use crate::harness::{Server, Site};

const KEYED: &str = "{agents: {
    ada: {apiKeys: ['ada-key'], workspaceDir: '~/ada', tools: ['get_info']},
    bob: {apiKeys: ['bob-key'], workspaceDir: '~/bob', tools: ['get_info'], coreTools: false},
    open: {tools: ['get_info']},
}}";

fn site() -> Site {
    let site = Site::new();
    site.put("~/ada/note", "ada's");
    site.put("~/bob/note", "bob's");
    site.configure(KEYED);
    site
}

fn tools(server: &Server, headers: &[(&str, &str)]) -> String {
    let listing = server.get("/tools", headers).json();
    let names = listing.as_array().unwrap().iter().map(|tool| tool["tool"].as_str().unwrap());
    names.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_agent_has_its_own_tools_and_workspace() {
    let site = site();
    let server = site.serve(&["--api-key=plain-key"]);
    let (ada, bob) = ([("x-api-key", "ada-key")], [("x-api-key", "bob-key")]);
    assert_eq!(tools(&server, &ada), "get_info read write patch exec");
    assert_eq!(tools(&server, &bob), "get_info");
    assert_eq!(server.post("get_info", json!({}), &bob).json()["cwd"], json!(site.path("~/bob")));
    assert_contains!(server.post("read", json!({"path": "note"}), &bob).error(404), "unknown tool");

    assert_contains!(server.post("read", json!({"path": "note"}), &ada).body, "ada's");
    let other = server.post("read", json!({"path": site.path("~/bob/note")}), &ada);
    assert_contains!(other.body, "No such file");
}

#[test]
fn a_key_cannot_act_as_another_agent() {
    let site = site();
    let server = site.serve(&["--api-key=plain-key"]);
    let call =
        |key, agent| server.post("get_info", json!({}), &[("x-api-key", key), ("x-agent", agent)]);
    assert_eq!((call("ada-key", "ada").status, call("plain-key", "open").status), (200, 200));

    for other in ["bob", "open", ""] {
        assert_contains!(call("ada-key", other).error(403), "acts only as the agent ada");
    }
    assert_has!(site.last_call(), {"agent": "ada", "status": "refused", "caller": "http, key 1"});
    assert_contains!(call("plain-key", "bob").error(403), "only its own keys");
    assert_contains!(call("plain-key", "eve").error(404), "unknown agent: eve");
    assert_contains!(call("plain-key", "").error(404), "unknown agent");
}

#[test]
fn dropping_its_key_gains_an_agent_nothing() {
    let server = site().serve(&[]);
    assert_eq!(server.post("get_info", json!({}), &[("x-api-key", "bob-key")]).status, 200);
    for headers in [&[][..], &[("x-agent", "open")], &[("x-agent", "ada")]] {
        assert_contains!(server.post("get_info", json!({}), headers).error(401), "invalid API key");
    }
    assert_contains!(server.stop(rustix::process::Signal::TERM).1, "nobody can use the agent open");
}

#[test]
fn an_agent_applies_only_when_it_is_named() {
    let site = Site::new();
    site.configure("{agents: {one: {}, two: {coreTools: false, tools: ['get_info']}}}");
    let all = Server::start(&site, site.toolgate(&["serve", "--port=0"]));
    assert_eq!(all.get("/tools", &[]).json()["error"]["type"], "feature_disabled");
    assert_eq!(tools(&all, &[("x-agent", "two")]), "get_info");
    let foreign = [("x-agent", "two"), ("origin", "https://example.com")];
    assert_contains!(all.get("/tools", &foreign).error(403), "foreign Origin");

    let only_two = Server::start(&site, site.toolgate(&["serve", "--port=0", "--as=two"]));
    assert_eq!(tools(&only_two, &[]), "get_info");
    assert_contains!(only_two.get("/tools", &[("x-agent", "one")]).error(404), "unknown agent");
    assert_contains!(site.refusal(&["--as=twoo"]), "did you mean \"two\"?");
}

#[test]
fn a_sandbox_stays_with_the_agent_that_made_it() {
    let site = Site::new();
    site.configure("{agents: {other: {}}}");
    let server = site.serve(&[]);
    let id = server.new_sandbox(json!({}));
    assert_contains!(server.exec_in(("x-sandbox", &id), "echo in"), "in\\n");
    let as_other = [("x-sandbox", &*id), ("x-agent", "other")];
    assert_contains!(
        server.post("exec", json!({"command": "true"}), &as_other).error(404),
        "unknown sandbox"
    );
}

#[test]
fn a_restriction_on_the_command_line_holds_for_every_agent() {
    let site = site();
    let write = |server: Server| {
        server.post("write", json!({"path": "a", "content": ""}), &[("x-api-key", "ada-key")]).body
    };
    assert_contains!(write(site.serve(&[])), "written");
    assert_contains!(write(site.serve(&["--read-only"])), "toolgate is read-only");
    site.configure("{agents: {loose: {sandbox: {runtime: 'host'}}}}");
    assert_contains!(site.serve(&[]).banner, "no isolation");
    assert_lacks!(site.serve(&["--tools-runtime=sandbox"]).banner, "no isolation");
    site.configure(KEYED);
    assert_contains!(site.refusal(&["--api-key=ada-key"]), "also a plain API key");
}

#[test]
fn agents_in_one_workspace_share_no_home() {
    let site = Site::new();
    site.configure("{agents: {one: {}, two: {}}}");
    site.says(&["run", "--as=one", "sh", "-c", "touch ~/trap"]);
    let look = |agent| site.says(&["run", "--as", agent, "sh", "-c", "ls ~"]);
    assert_eq!((look("one"), look("two")), ("trap\n".into(), String::new()));
}

#[test]
fn an_unset_variable_stops_only_its_own_agent() {
    let site = Site::new();
    site.configure(
        "{agents: {
            fine: {},
            env: {sandbox: {extraEnv: {A: '${UNSET_A}'}}, network: {secrets: {S: {value: 'a-known-secret', hosts: ['a.test']}}}},
            mount: {sandbox: {extraMounts: {'${UNSET_B}': '/b'}}},
        }}",
    );
    assert_eq!(site.says(&["run", "--as=fine", "echo", "a-known-secret"]), "a-known-secret\n");
    assert_lacks!(site.last_call().to_string(), "a-known-secret");
    site.says(&["run", "true"]);
    assert_contains!(site.complains(&["run", "--as=env", "true"]), "UNSET_A is not set");
    assert_contains!(site.refusal(&["--as=mount"]), "UNSET_B is not set");

    let server = site.serve(&[]);
    assert_contains!(server.exec_in(("x-agent", "fine"), "echo ran"), "ran");
    assert_eq!(server.get("/tools", &[("x-agent", "env")]).status, 404);
    let warnings = server.stop(rustix::process::Signal::TERM).1;
    assert_contains!(warnings, "the agent env is not served");
    assert_contains!(warnings, "UNSET_B is not set");

    site.configure("{agents: {only: {workspaceDir: '${UNSET_A}'}}}");
    assert_contains!(site.complains(&["serve", "--port=0"]), "UNSET_A is not set");
}

#[test]
fn an_unset_variable_of_a_server_or_plugin_stops_only_the_agents_that_use_it() {
    let site = Site::new();
    site.configure(
        "{mcpServers: {docs: {command: 'true', env: {TOKEN: '${UNSET_A}'}}},
          plugins: {git: {config: {deniedCommands: ['${UNSET_B}']}}},
          permissions: [{tool: 'docs', action: 'ask'}],
          agents: {fine: {}, reader: {tools: ['docs']}, pusher: {tools: ['git']}}}",
    );
    site.says(&["run", "--as=fine", "true"]);
    assert_contains!(site.refusal(&["--tools=docs"]), "docs.env.TOKEN: the variable UNSET_A");
    assert_contains!(site.complains(&["run", "--as=pusher", "true"]), "UNSET_B is not set");

    let server = site.serve(&[]);
    let status = |agent| server.get("/tools", &[("x-agent", agent)]).status;
    assert_eq!(["fine", "reader", "pusher"].map(status), [200, 404, 404]);
    assert_contains!(server.stop(rustix::process::Signal::TERM).1, "agent reader is not served");
}

#[test]
fn an_unset_variable_of_a_provider_stops_only_the_chats_that_use_it() {
    let site = Site::new();
    site.configure(
        "{llm: {providers: {paid: {baseUrl: 'http://127.0.0.1:1/v1', apiKey: '${UNSET_A}'}}},
          agents: {fine: {}, talker: {model: {provider: 'paid', model: 'm'}}}}",
    );
    site.says(&["run", "--as=fine", "true"]);
    for flag in ["--as=talker", "--model=paid/m"] {
        let error = site.complains(&["chat", flag, "-p", "hello"]);
        assert_contains!(error, "llm.providers.paid.apiKey: the variable UNSET_A");
    }
}

#[test]
fn an_unset_key_never_turns_authentication_off() {
    let site = Site::new();
    site.configure("{agents: {open: {}, keyed: {apiKeys: ['${UNSET_KEY}']}}}");
    let server = site.serve(&["--api-key=plain-key"]);
    let status = |headers: &[_]| server.get("/tools", headers).status;
    assert_eq!((status(&[("x-api-key", "plain-key")]), status(&[])), (200, 401));
    assert_eq!(status(&[("x-api-key", "${UNSET_KEY}")]), 401);
    assert_contains!(site.refusal(&[]), "UNSET_KEY is not set");
}
