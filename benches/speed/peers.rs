//! toolgate, with its sandbox, rules, journal and undo on, beside other programs that do the like.

use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::client::{Client, read_at_once};
use crate::harness::{McpClient, Server, Site, eventually, free_port, stdout};
use crate::race::Target::{self, Times};
use crate::race::{Standing, race, succeed};
use crate::report::{self, row, verdict};
use crate::{chart, memory, runtimes, tree};

const LLAMA: &str = "llama-server";

/// With its own tools, and no model.
struct Llama {
    process: Child,
    url: String,
}

pub(crate) fn all() {
    let site = Site::with_repository();
    site.configure(
        "{permissions: [{tool: 'patch', action: 'deny'}, {access: 'read', action: 'allow'}]}",
    );
    site.put("page", tree::page());
    let (server, llama) = (site.serve(&[]), Llama::start(&site));
    let mut races = calls(&server, &llama.url);
    races.extend([over_mcp(&site), runtimes::docker_read()]);
    races.extend(searches());
    races.push(cold_start(&site));
    report::publish("performance.svg", &chart::draw(&races));

    let (idle, idle_llama) = (site.serve(&[]), Llama::start(&site));
    idle.sh("true");
    let measures = [
        ("Idle, with one sandbox", memory::resident_mb as fn(u32) -> f64, Some(30.0)),
        ("The same, less the programs' own pages", memory::anonymous_mb, None),
    ];
    for (work, measure, most) in measures {
        let sizes = [idle.pid(), idle_llama.process.id()].map(measure);
        let [ours, theirs] = sizes.map(|size| format!("{size:.1} MB"));
        let target = most.map(|most| verdict(&format!("≤ {most} MB"), sizes[0] <= most));
        row([work, &ours, LLAMA, &theirs, "", &target.unwrap_or_default()]);
    }
}

fn calls(server: &Server, llama: &str) -> Vec<Standing> {
    let [ours, theirs] = [&server.url, llama].map(Client::new);
    let (mut shell, params) =
        (command(&server.site, "/bin/sh -c true"), json!({"command": "true"}));
    let exec = |client: &Client| {
        assert!(client.call("exec_shell_command", &params).contains("[exit code: 0]"))
    };
    vec![
        race("Read 4 KB over HTTP", 100, || ours.read_page())
            .in_runs_of(50)
            .against(LLAMA, Times(1.2), || theirs.read_page())
            .in_runs_of(50)
            .run(),
        race("8,000 such reads, on 16 connections", 9, || read_at_once(&server.url, 16, 500))
            .against(LLAMA, Times(1.0), || read_at_once(llama, 16, 500))
            .run(),
        race("`exec true`", 2000, || exec(&ours))
            .against("`sh -c true`", Times(2.5), || succeed(&mut shell))
            .against(LLAMA, Target::None, || exec(&theirs))
            .only(40)
            .run(),
    ]
}

fn over_mcp(site: &Site) -> Standing {
    let (arguments, text) = (json!({"path": site.path("page")}), tree::page());
    let filesystem = command(site, &format!("mcp-server-filesystem {}", site.workspace.display()));
    let [mut ours, mut theirs] = [site.toolgate(&["mcp", "--tools=all"]), filesystem]
        .map(|command| McpClient::start(command, "2025-11-25", json!({})));
    let read = |client: &mut McpClient, tool| {
        assert_eq!(client.call(tool, arguments.clone())["content"][0]["text"], text)
    };
    race("Read 4 KB over MCP's stdio", 3000, || read(&mut ours, "read_file"))
        .against("server-filesystem", Times(1.0), || read(&mut theirs, "read_text_file"))
        .run()
}

/// Each finds few, so that none can stop early, and all must find the same number.
fn searches() -> Vec<Standing> {
    let site = Site::with_repository();
    tree::source_code(&site.workspace);
    let (server, llama) = (site.serve(&[]), Llama::start(&site));
    server.sh("true");
    let [ours, theirs] = [&server.url, &llama.url].map(|url| Client::new(url));
    let grep = |pattern: &str| {
        (
            "grep_search",
            json!({"path": ".", "pattern": pattern, "return_line_numbers": true}),
            format!("rg -n {pattern} ."),
        )
    };
    let glob = (
        "file_glob_search",
        json!({"path": ".", "include": "**/*42.rs"}),
        "rg --files -g *42.rs".into(),
    );
    let kinds = [
        ("Grep 200 MB for a word", grep(tree::RARE_WORD)),
        ("Grep 200 MB for a regex", grep(r"[a-z]+_\d{5}\(")),
        ("Glob 4,600 files", glob),
    ];
    let search = |(work, (tool, params, rg)): (&str, (&str, _, String))| {
        let mut rg = command(&site, &rg);
        let total = format!("Total matches: {}\\n", stdout(&rg.output().unwrap()).lines().count());
        let ask = |client: &Client| assert!(client.call(tool, &params).contains(&total));
        let race =
            race(work, 60, || ask(&ours)).against("ripgrep", Times(0.7), || succeed(&mut rg));
        // It would take minutes.
        if work.contains("regex") {
            race.run()
        } else {
            race.against(LLAMA, Target::None, || ask(&theirs)).only(3).run()
        }
    };
    kinds.into_iter().map(search).collect()
}

fn cold_start(site: &Site) -> Standing {
    let folder = site.workspace.display();
    let bubblewrap = format!(
        "bwrap --unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp \
         --bind {folder} {folder} true"
    );
    let mut ours = site.toolgate(&["run", "--", "true"]);
    let [mut bubblewrap, mut codex, mut srt] =
        [&bubblewrap, "codex sandbox -- true", "srt true"].map(|line| command(site, line));
    race("One command in a cold sandbox", 300, || succeed(&mut ours))
        .against("bubblewrap", Times(1.5), || succeed(&mut bubblewrap))
        .against("`codex sandbox`", Target::None, || succeed(&mut codex))
        .only(30)
        .against("sandbox-runtime", Target::None, || succeed(&mut srt))
        .only(15)
        .run()
}

/// No word of `line` has a space in it.
pub(crate) fn command(site: &Site, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = site.program(words.next().unwrap());
    command.args(words).stderr(Stdio::null());
    command
}

impl Llama {
    fn start(site: &Site) -> Self {
        let port = free_port();
        let mut command =
            command(site, &format!("{LLAMA} --tools all --offline --log-disable --port {port}"));
        let llama = Self {
            process: command.stdout(Stdio::null()).spawn().unwrap(),
            url: format!("http://127.0.0.1:{port}"),
        };
        eventually("llama-server is up", || Client::new(&llama.url).is_up());
        llama
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
