//! The web UI in real browsers. Each test sets a toolgate up, and runs the script of that name, which is called a *scene*, from `browser/`.

use serde_json::json;

use super::scripted::Part::{self, Cut, Events, Hold, Refuse, Say, Think};
use super::scripted::{Model, call, exec};
use super::{APIS, PNG, models};
use crate::harness::{Server, Site, Website, source_root, stderr, stdout};

/// Plays a scene in Chromium. With `SCREENSHOTS=FOLDER`, the scenes leave screenshots there.
pub(crate) fn play(site: &Site, scene: &str, script: Vec<Vec<Part>>, flags: &[&str]) -> Model {
    play_in("chromium", site, scene, script, flags)
}

fn play_in(
    browser: &str,
    site: &Site,
    scene: &str,
    script: Vec<Vec<Part>>,
    flags: &[&str],
) -> Model {
    let model = Model::with(script);
    let mut command = site.toolgate(&["serve", "--port=0"]);
    command.args(flags.iter().map(|flag| flag.replace("MODEL", &model.flag())));
    let server = Server::start(site, command);
    let link = server.banner.lines().find_map(|line| line.strip_prefix("web UI: ")).unwrap();

    let tools = std::env::var("CI_TOOLS").expect("CI_TOOLS is where .ci/run installs");
    site.sh(&format!(
        "cp -r {}/tests/it/chat/browser ~; ln -s {tools}/node/node_modules ~",
        source_root().display()
    ));
    let mut node = site.program("node");
    node.arg(site.path("~/browser/main.mjs")).args([browser, scene, link, &model.url]);
    let output = node
        .envs(std::env::var("SCREENSHOTS").map(|folder| ("SCREENSHOTS", folder)))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}{}", stdout(&output), stderr(&output));
    model
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn the_main_path_with_completions() {
    approve_deny_and_undo("chromium", APIS[0]);
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn the_main_path_with_responses() {
    approve_deny_and_undo("chromium", APIS[1]);
}

#[test]
#[ignore = "needs Firefox and playwright-core"]
fn the_main_path_with_messages_in_firefox() {
    approve_deny_and_undo("firefox-esr", APIS[2]);
}

fn approve_deny_and_undo(browser: &str, api: &str) {
    let site = Site::new();
    site.put("price.sh", "# The price in cents, less a discount in percent.\ndiscounted() {\n  echo $(( $1 * $2 / 100 ))\n}\n");
    site.put("test.sh", ". ./price.sh\ngot=$(discounted 2000 15)\n[ \"$got\" = 1700 ] || { echo \"FAIL: 15% off 2000 is $got, not 1700\"; exit 1; }\necho '1 test passed'\n");
    let fix =
        json!({"path": "price.sh", "oldText": "$1 * $2 / 100", "newText": "$1 * (100 - $2) / 100"});
    let script = vec![
        vec![Think("The test's own message should say what is wrong."), exec("sh test.sh")],
        vec![call("read", json!({"path": "price.sh"}))],
        vec![call("write", json!({"path": "test.sh", "content": "true\n"}))],
        vec![
            Say("`discounted` returns the discount itself, and not the price that is left."),
            call("patch", fix),
        ],
        vec![exec("sh test.sh")],
        vec![Say(
            "Fixed: **the test passes**.\n\n| Price | Discount | Result |\n|--:|--:|--:|\n| 2000 | 15% | 1700 |\n\n```sh\nsh test.sh\n```",
        )],
    ];
    let flags =
        ["--tools=all,read,write,patch,exec", "MODEL", "--model=scripted", "--model-api", api];
    let model = play_in(browser, &site, "approve", script, &flags);
    assert_contains!(model.sent(3), "the operator said no: fix the code");
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn a_reload_in_mid_answer_loses_nothing_and_stop_stops() {
    let script = vec![
        vec![Say("Before the reload,"), Hold, Say(" and after.")],
        vec![Say("Once more.")],
        vec![exec("echo \"li\"ve; sleep 600")],
    ];
    let site = Site::new();
    play(
        &site,
        "reload",
        script,
        &["--tools=exec", "MODEL", "--api-prefix=/under", "--model-api", APIS[1]],
    );
    assert_has!(site.last_call(), {"status": "cancelled"});
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn the_folder_picker_exists_only_while_a_tool_uses_it() {
    let site = Site::new();
    site.put("docs/inner/file", "");
    site.configure("{agents: {clock: {coreTools: false, tools: ['get_datetime']}}}");
    play(
        &site,
        "folders",
        vec![vec![call("get_info", json!({}))], vec![Say("Over.")]],
        &["--tools=get_datetime,get_info,read", "MODEL"],
    );
    assert_has!(site.last_call(), {"cwd": site.path("docs/inner")});
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn html_stays_text_and_nothing_remote_loads() {
    let (site, remote) = (Site::new(), Website::plain());
    let tag = "<img src=x onerror=alert(1)>";
    site.put(&format!("{tag}/file"), "");
    let answer = format!(
        "{tag}\n\n<script>alert(1)</script>\n\n![leak](http://127.0.0.1:{}/a.png) [click](javascript:alert(1)) The end.",
        remote.port
    );
    let script = vec![
        vec![exec(&format!("echo '{tag}' | tee '{tag}.txt' # \u{202e}"))],
        vec![Say(answer.leak())],
    ];
    play(&site, "hostile", script, &["--tools=exec", "MODEL", "--model-api", APIS[2]]);
    assert_eq!(remote.connections(), 0);
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn with_no_model_the_console_activity_and_other_clients_approvals_work() {
    let site = Site::new();
    site.configure("{permissions: [{tool: 'write', action: 'ask'}]}");
    play(&site, "modelless", Vec::new(), &["--tools=all", "--unsecure"]);
    assert_eq!(site.get("from-client"), "hello\n");
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn a_draft_is_reviewed_and_applied_or_discarded_by_file() {
    let site = Site::with_repository();
    site.says(&["run", "--draft=old", "touch", "forgotten"]);
    let work = "echo two > tracked.txt; echo all: > Makefile; echo x | tee scratch '<b>bold'; echo '{}' > .mcp.json";
    let script = vec![vec![exec(work)], vec![Say("Done.")]];
    play(&site, "review", script, &["--tools=exec", "MODEL", "--draft=new"]);
    assert_eq!(site.sh("ls -A"), ".git\n<b>bold\nMakefile\ntracked.txt\n");
    assert_lacks!(site.says(&["drafts"]), "old");
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn a_host_is_granted_and_saved_in_mid_conversation() {
    let (site, website) = (Site::new(), Website::plain());
    let get = format!("curl -sS --noproxy '' http://api.localhost:{}/", website.port);
    let script = vec![
        vec![exec(&get)],
        vec![Say("Blocked.")],
        vec![exec(&get)],
        vec![Say("Reached.")],
        vec![exec(&get.replace("api.", "other."))],
        vec![Say("Both.")],
    ];
    let model = play(&site, "grant", script, &["--tools=exec", "MODEL"]);
    assert_lacks!(model.sent(1), "hello");
    assert_eq!([3, 5].map(|request| model.sent(request).matches("hello").count()), [1, 2]);
    let saved = site.get("~/.config/toolgate/config.json5");
    assert_contains!(saved, "alwaysAllowInChat");
    assert_contains!(saved, "api.localhost");
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn a_click_does_only_what_was_seen() {
    let site = Site::new();
    site.sh("echo old > notes; echo x | tee a b precious");
    site.configure("{permissions: [{tool: 'exec', action: 'ask'}]}");
    let write = call("write", json!({"path": "notes", "content": "new\n"}));
    let script = vec![vec![write], vec![exec("rm a; : > b")], vec![Say("Done.")], vec![Hold]];
    let model =
        play(&site, "clicks", script, &["--tools=write,exec", "MODEL", "--model-api", APIS[2]]);
    assert_contains!(model.sent(1), "The user allowed this, and said: mind the style");
    assert_eq!((model.count(), site.log(&["--tool=undo"]).len()), (4, 1));
    assert!(site.path("precious").exists());
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn long_work_goes_on_and_no_input_is_lost() {
    let site = Site::new();
    site.sh(&format!("echo {PNG} | base64 -d > dot.png"));
    let usage = Events(vec![
        json!({"choices": [], "usage": {"prompt_tokens": 1990, "completion_tokens": 10}}),
    ]);
    let script = vec![
        vec![Say("One, two"), Cut],
        vec![usage, Say("three.")],
        vec![Refuse("503 Busy\r\nRetry-After: 300", "overloaded")],
        vec![Say("We counted.")],
        vec![Say("Red.")],
    ];
    let model =
        play(&site, "longWork", script, &["--tools=read", "MODEL", "--context-tokens=8000"]);
    assert_contains!(model.sent(0), "/new endpoint returns 500");
    assert_eq!(model.sent(4).matches(PNG).count(), 2);
    assert_contains!(model.sent(4), "/model is the folder");
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn activity_finds_calls_and_holds_still() {
    let site = Site::new();
    site.configure("{permissions: [{tool: 'patch', action: 'deny'}], agents: {helper: {}}}");
    site.says(&["run", "--as=helper", "sh", "-c", "mkdir src; echo $0 > src/$0.rs", "needle"]);
    play(&site, "activity", Vec::new(), &["--tools=read,patch,exec"]);
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn every_tools_form_runs_in_the_console() {
    let site = Site::new();
    site.put("file", "one two three\n");
    play(&site, "console", Vec::new(), &["--tools=all,read,write,patch,exec,process"]);
    assert_eq!(site.get("file"), "");
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn a_phone_shows_the_change_before_its_answers() {
    let site = Site::new();
    site.configure("{permissions: [{tool: 'write', action: 'ask'}]}");
    play(&site, "phone", Vec::new(), &["--tools=write"]);
}

#[test]
#[ignore = "needs Chromium, playwright-core, llama-server, and a model in $TEST_MODEL"]
fn a_real_model_works_in_the_browser() {
    let (site, file) = (Site::new(), models::test_model());
    site.put("notes.txt", "The code word is PELICAN.\n");
    play(
        &site,
        "realModel",
        Vec::new(),
        &[&["--tools=read,write,patch,exec", "-m", &file], &models::SMALL[..]].concat(),
    );
}
