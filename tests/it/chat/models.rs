//! Providers, `-m` and `/v1`.

use rustix::process::Signal;
use serde_json::json;

use super::scripted::Part::{Hold, Refuse, Say};
use super::scripted::{Model, exec};
use super::{APIS, Conversation};
use crate::harness::{Server, Site, descendants, eventually, is_alive, kill, stderr, stdout};

#[test]
fn openai_and_anthropic_need_only_their_usual_variables() {
    let site = Site::new();
    for (name, choice, route, key) in [
        ("OPENAI", "gpt-x", "/v1/responses", "authorization: bearer k"),
        ("ANTHROPIC", "anthropic/x", "/v1/messages", "x-api-key: k"),
    ] {
        let (model, args) =
            (Model::with(vec![vec![Say("Hi.")]]), ["chat", "-p", "go", "--model", choice]);
        assert_contains!(site.complains(&args), format!("set {name}_API_KEY"));
        let mut command = site.toolgate(&args);
        command.env(format!("{name}_API_KEY"), "k").env(format!("{name}_BASE_URL"), &model.url);
        assert_eq!(stdout(&command.output().unwrap()), "Hi.\n");
        assert!(
            model.head(0).starts_with(&format!("post {route} ")) && model.head(0).contains(key),
            "{}",
            model.head(0)
        );
    }

    let model = Model::with(vec![vec![Say("Hi.")]]);
    site.toolgate(&["chat", "-p", "go", &model.flag()])
        .env("OPENAI_API_KEY", "not-for-it")
        .output()
        .unwrap();
    assert_lacks!(model.head(0), "not-for-it");
}

#[test]
fn an_agent_has_its_configured_model_and_mistakes_name_their_line() {
    let (site, model) = (Site::new(), Model::with(vec![vec![exec("seq 5000")], vec![Say("Hi.")]]));
    let provider = json!({"baseUrl": model.url, "maxTokens": 9, "contextTokens": 2000, "extraBody": {"temperature": 0}});
    let config = |name: &str| {
        format!(
            "{{llm: {{providers: {{local: {provider}}}}},\nagents: {{a: {{model: {{provider: '{name}', model: 'x/y'}}}}}}}}"
        )
    };
    site.configure(config("local"));
    assert_eq!(site.says(&["chat", "--as=a", "--yes", "-p", "go"]), "Hi.\n");
    assert_has!(model.request(0), {"model": "x/y", "max_tokens": 9, "temperature": 0});
    assert!(model.sent(1).len() <= 6000 && model.sent(1).contains("left out to save context"));
    assert_contains!(site.complains(&["chat", "-p", "go"]), "no model is chosen");

    site.configure(config("locl"));
    let error = site.complains(&["explain"]);
    assert_contains!(error, "config.json5:2: agents.a.model.provider: unknown provider \"locl\"");
    assert_contains!(error, "local");
}

#[test]
fn v1_passes_through_streams_and_runs_no_call() {
    let script = [
        vec![vec![exec("touch ran")]; 3],
        vec![
            vec![Refuse("429 No\r\nRetry-After: 7", "later, theirs-1234")],
            vec![Say("Early"), Hold],
        ],
    ];
    let model = Model::with(script.concat());
    let server = Site::new().serve(&[
        &model.flag(),
        "--model=m",
        "--model-key=theirs-1234",
        "--api-key=ours",
    ]);
    let key = [("authorization", "Bearer ours")];
    for (index, route) in ["chat/completions", "responses", "messages"].into_iter().enumerate() {
        let route = format!("/v1/{route}");
        server.send("POST", &route, &[], "{}").error(401);
        let answer = server.send("POST", &route, &key, r#"{"odd": 1}"#);
        assert_eq!(
            (answer.status, answer.headers["content-type"].to_str().unwrap()),
            (200, "text/event-stream")
        );
        assert_contains!(answer.body, "touch ran");
        assert_eq!(model.request(index), json!({"odd": 1, "model": "m"}));
        assert!(model.head(index).contains("bearer theirs") && !model.head(index).contains("ours"));
    }
    let refused = server.send("POST", "/v1/messages", &key, "{}");
    assert_eq!(
        (refused.status, &*refused.body, refused.headers["retry-after"].to_str().unwrap()),
        (429, "later, [the key]", "7")
    );
    assert_eq!(server.get("/v1/models", &key).json()["data"][0]["id"], "first");

    let mut connection = std::net::TcpStream::connect(server.address()).unwrap();
    std::io::Write::write_all(
        &mut connection,
        b"POST /v1/responses HTTP/1.0\r\nX-Api-Key: ours\r\nContent-Length: 2\r\n\r\n{}",
    )
    .unwrap();
    Server::read_until(&mut connection, "rly");
    assert!(server.site.log(&[]).is_empty());
}

#[test]
fn a_key_is_lent_only_when_a_model_is_named_and_never_to_strangers() {
    let (site, model) = (Site::new(), Model::with(vec![vec![Say("Hi.")]]));
    let serve = |flags: &[&str]| {
        let mut command = site.toolgate(&["serve", "--port=0"]);
        command.args(flags).env("OPENAI_API_KEY", "k").env("OPENAI_BASE_URL", &model.url);
        Server::try_start(&site, command)
    };
    let named = serve(&["--model=gpt-x"]).unwrap();
    assert_eq!(named.send("POST", "/v1/responses", &[], "{}").status, 200);
    assert_contains!(
        named.send("POST", "/v1/responses", &[("origin", "http://example.com")], "{}").error(403),
        "foreign Origin"
    );
    assert_contains!(
        serve(&[]).unwrap().send("POST", "/v1/responses", &[], "{}").error(403),
        "no model is chosen"
    );
    assert_contains!(serve(&["--model=gpt-x", "--host=0.0.0.0"]).err().unwrap(), "have no key");
}

#[test]
fn a_model_that_cannot_start_says_why() {
    let site = Site::new();
    let (file, script) =
        (site.put("~/m.gguf", "GGUF"), "#!/bin/sh\necho \"cannot load: $*\" >&2; exit 3\n");
    let (outside, inside) = (site.put("~/server", script), site.put("server", script));
    // Like a real one, it has no `#!`, and only a shell can start it.
    let llamafile = site.put("~/packed", format!("MZqFpD=''\n{script}"));
    site.sh("chmod +x server ~/server ~/packed");
    for (flags, error) in [
        (&["-m", "nowhere.gguf"][..], "-m nowhere.gguf: No such file"),
        (&["-m", "server"], "neither a GGUF file nor a llamafile"),
        (
            &["-m", &file, "--model-server", &outside, "--", "-c", "9"],
            "m.gguf --jinja -c 9 --host 127.0.0.1",
        ),
        (&["-m", &llamafile], "cannot load: --server --jinja --host 127.0.0.1"),
        (&["-m", &file, "--model-server", &inside], "which the agent can write"),
        (&["--model-url", "localhost:1"], "expected a URL"),
    ] {
        for command in [&["chat", "-p", "go"][..], &["serve", "--port=0"]] {
            assert_contains!(site.complains(&[command, &["--tools=all"], flags].concat()), error);
        }
    }
}

/// Threads would spin while they wait for each other on a busy machine.
pub(super) const SMALL: [&str; 11] =
    ["--", "-c", "4096", "-np", "1", "--temp", "0", "-n", "200", "-t", "1"];

pub(super) fn test_model() -> String {
    std::env::var("TEST_MODEL").expect("TEST_MODEL names a GGUF file")
}

#[test]
#[ignore = "needs llama-server, and a model in $TEST_MODEL"]
fn a_real_model_solves_a_task_on_every_api() {
    let site = Site::new();
    site.put("notes.txt", "The code word is PELICAN.\n");
    // One server, behind `/v1`, reads the long prompt only once.
    let mut command = site.toolgate(&["serve", "--port=0", "-m", &test_model()]);
    command.args(SMALL);
    let model = Server::start(&site, command);

    for api in APIS {
        let task = "read notes.txt and tell me the code word";
        let args = [
            "chat",
            "-p",
            task,
            "--yes",
            "--tools=read,write,patch,exec",
            "--model-api",
            api,
            "--model-url",
            &model.url,
        ];
        let output = site.toolgate(&args).output().unwrap();
        assert!(
            stdout(&output).contains("PELICAN"),
            "{api}: {}{}",
            stdout(&output),
            stderr(&output)
        );
        assert_has!(site.last_call(), {"tool": "read", "status": "done"});
    }
}

#[test]
#[ignore = "needs llama-server, and a model in $TEST_MODEL"]
fn a_real_models_server_is_private_is_restarted_and_dies_with_toolgate() {
    let site = Site::new();
    let mut command = site.toolgate(&["serve", "--port=0", "-m", &test_model()]);
    command.args(["--", "-c", "512", "-np", "1", "-n", "4", "-t", "1"]);
    let server = Server::start(&site, command);
    let ask = || {
        server.send(
            "POST",
            "/v1/chat/completions",
            &[],
            json!({"messages": [{"role": "user", "content": "Hi"}]}).to_string(),
        )
    };
    assert!(ask().json()["choices"][0]["message"]["content"].is_string());

    let first = descendants(server.pid())[0];
    let line = std::fs::read_to_string(format!("/proc/{first}/cmdline")).unwrap();
    let port = line.trim_end_matches('\0').rsplit('\0').next().unwrap();
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let direct = client.post(format!("http://127.0.0.1:{port}/v1/chat/completions")).send("{}");
    assert!(matches!(direct, Err(ureq::Error::StatusCode(401))), "{direct:?}");

    kill(first, Signal::KILL);
    let conversation = Conversation::begin(&server, json!({}));
    conversation.send("Hi");
    assert_eq!(conversation.entries()[1]["type"], "answer");
    conversation.send(&"word ".repeat(1000));
    assert_contains!(conversation.entries().last().unwrap()["text"].to_string(), "context is full");

    let second = descendants(server.pid());
    assert!(!second.is_empty() && !second.contains(&first));
    server.stop(Signal::KILL);
    eventually("it dies", || !second.iter().any(|&process| is_alive(process)));
}
