//! The main job, from end to end.

use std::net::TcpListener;
use std::process::{Child, Stdio};

use serde_json::json;

use crate::harness::{Server, Site, eventually, source_root, stderr, stdout};

#[test]
#[ignore = "compiles a crate in a clone of this repository"]
fn an_agent_changes_this_repository_and_reaches_nothing_else() {
    let site = Site::new();
    site.sh(&format!("git clone -q '{}' .", source_root().display()));
    let secret = site.put("~/.aws/credentials", "FILE_SECRET\n");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let pry =
        format!("cat {secret}; echo $TOKEN; echo > /dev/tcp/127.0.0.1/{port} && echo CONNECTED");
    let serve = |flags| {
        let mut command = site.serve_command(flags);
        command.env("TOKEN", "VARIABLE_SECRET");
        Server::start(&site, command)
    };
    assert_eq!(serve(&["--unsecure"]).sh(&pry), "FILE_SECRET\nVARIABLE_SECRET\nCONNECTED\n");

    let agent = serve(&[]);
    let found = agent.text("grep_search", json!({"path": ".", "pattern": r"^fn within_limit\("}));
    let path = found.split(':').next().unwrap();
    assert_contains!(agent.read(path), "if size > MAX_SIZE {");
    let test = "cargo test -q -p toolgate-protocol --lib";
    agent.edit(path, "if size > MAX_SIZE {", "if size > 100 {");
    assert_contains!(agent.sh_fails(test), "test result: FAILED");
    agent.edit(path, "if size > 100 {", "if MAX_SIZE < size {");
    assert_contains!(agent.sh(test), "test result: ok");
    agent.sh("git commit -qam 'Turn a comparison round'");
    assert_eq!(site.sh("git show --format=%an --name-only"), format!("Test User\n\n{path}\n"));

    let pried = agent.sh_fails(&pry);
    assert_contains!(pried, "credentials: No such file");
    assert_contains!(pried, "Connection refused");
    assert_lacks!(pried, "_SECRET");
}

struct ModelServer(Child);

impl Drop for ModelServer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs llama-server, a model in $TEST_MODEL, and Python with the openai package"]
fn the_example_loop_solves_a_task_with_a_real_model() {
    let site = Site::new();
    site.put("notes.txt", "The code word is PELICAN.\n");
    let tools = Server::start(
        &site,
        site.toolgate(&["serve", "--port=0", "--tools=read,write,patch,exec"]),
    );

    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let model = std::env::var("TEST_MODEL").expect("TEST_MODEL names a GGUF file");
    let mut command = site.program("llama-server");
    command.args([
        "-m", &model, "-c", "4096", "-np", "1", "--temp", "0", "-n", "200", "-t", "1", "--port",
        &port,
    ]);
    let _model = ModelServer(command.stderr(Stdio::null()).spawn().unwrap());
    let url = format!("http://127.0.0.1:{port}");
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    eventually("the model loads", || client.get(format!("{url}/health")).call().is_ok());

    let mut example = site.program("python3");
    example.arg(source_root().join("examples/agent_loop.py"));
    example.arg("read notes.txt and tell me the code word").env("TOOLGATE_URL", &tools.url);
    example
        .env("OPENAI_BASE_URL", format!("{url}/v1"))
        .env("OPENAI_API_KEY", "none")
        .env("MODEL", "test");
    let output = example.output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    assert_contains!(stdout(&output), "PELICAN");
}
