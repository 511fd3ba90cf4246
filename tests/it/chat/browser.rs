//! The web UI in Chromium. Each test sets the stage, and `browser.mjs` plays the scene of that name.

use serde_json::json;

use super::scripted::Part::{self, Hold, Say, Think};
use super::scripted::{Model, call, exec};
use crate::harness::{Server, Site, Website, source_root, stderr, stdout};

/// With `SCREENSHOTS=FOLDER`, the scenes leave screenshots there.
pub(crate) fn play(site: &Site, scene: &str, script: Vec<Vec<Part>>, flags: &[&str]) -> Model {
    let model = Model::with(script);
    let mut command = site.toolgate(&["serve", "--port=0"]);
    command.args(flags.iter().map(|flag| flag.replace("MODEL", &model.flag())));
    let server = Server::start(site, command);
    let link = server.banner.lines().find_map(|line| line.strip_prefix("web UI: ")).unwrap();

    let tools = std::env::var("CI_TOOLS").expect("CI_TOOLS is where .ci/run installs");
    site.sh(&format!(
        "cp {}/tests/it/chat/browser.mjs ~; ln -s {tools}/node/node_modules ~",
        source_root().display()
    ));
    let mut node = site.program("node");
    node.arg(site.path("~/browser.mjs")).args([scene, link, &model.url]);
    let output = node
        .envs(std::env::var("SCREENSHOTS").map(|folder| ("SCREENSHOTS", folder)))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}{}", stdout(&output), stderr(&output));
    model
}

#[test]
#[ignore = "needs Chromium and playwright-core"]
fn approve_deny_and_undo() {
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
    let model = play(
        &site,
        "approve",
        script,
        &["--tools=all,read,write,patch,exec", "MODEL", "--model=scripted"],
    );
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
    play(&site, "reload", script, &["--tools=exec", "MODEL", "--api-prefix=/under"]);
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
    play(&site, "hostile", script, &["--tools=exec", "MODEL"]);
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
    let script =
        vec![vec![exec(&get)], vec![Say("Blocked.")], vec![exec(&get)], vec![Say("Reached.")]];
    let model = play(&site, "grant", script, &["--tools=exec", "MODEL"]);
    assert_lacks!(model.sent(1), "hello");
    assert_contains!(model.sent(3), "hello");
    let saved = site.get("~/.config/toolgate/config.json5");
    assert_contains!(saved, "alwaysAllowInChat");
    assert_contains!(saved, "api.localhost");
}
