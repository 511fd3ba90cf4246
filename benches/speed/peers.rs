//! toolgate, with its sandbox, rules, journal and undo on, beside other programs that do the like.

use std::process::{Child, Command, Stdio};

use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use serde_json::json;

use crate::client::{Client, read_at_once};
use crate::harness::{McpClient, Server, Site, eventually, free_port, stdout};
use crate::race::Target::{self, Times};
use crate::race::{Standing, race, succeed};
use crate::report::{self, row, verdict};
use crate::{chart, memory, runtimes, tree};

const LLAMA: &str = "llama-server";
const NOBODY: u32 = 65534;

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
    races.extend([cold_start(&site), cold_start_unprivileged()]);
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
    // The peers get a copy of their own, since toolgate's inotify watches would slow them down.
    let (site, unwatched) = (tree::real_repository(), tree::real_repository());
    let (server, llama) = (site.serve(&[]), Llama::start(&unwatched));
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
        json!({"path": ".", "include": "**/t79*.sh"}),
        "rg --files -g t79*.sh".to_owned(),
    );
    let kinds = [
        ("Grep a repository for a word", grep("strbuf_humanise_rate")),
        ("Grep it for a regex", grep(r"[a-z]+_sha\d+\(")),
        ("Glob it", glob.clone()),
        ("Add a file to it, and glob it", glob),
    ];
    let search = |(work, (tool, params, rg)): (&str, (&str, _, String))| {
        let mut rg = command(&unwatched, &rg);
        let total = format!("Total matches: {}\\n", stdout(&rg.output().unwrap()).lines().count());
        let ask = |client: &Client| assert!(client.call(tool, &params).contains(&total));
        let change = |site: &Site| {
            if work.starts_with("Add") {
                site.put(&format!("new-{}", fastrand::u64(..)), "");
            }
        };
        let race = race(work, 100, || {
            change(&site);
            ask(&ours)
        })
        .against("ripgrep", Times(0.7), || {
            change(&unwatched);
            succeed(&mut rg)
        });
        // It would take minutes over a regex.
        if work.contains("regex") || work.starts_with("Add") {
            race.run()
        } else {
            race.against(LLAMA, Target::None, || ask(&theirs)).only(4).run()
        }
    };
    kinds.into_iter().map(search).collect()
}

fn cold_start(site: &Site) -> Standing {
    let mut ours = site.toolgate(&["run", "--", "true"]);
    let [mut bubblewrap, mut codex, mut srt] =
        [&bubblewrap(site), "codex sandbox -- true", "srt true"].map(|line| command(site, line));
    race("One command in a cold sandbox", 300, || succeed(&mut ours))
        .against("bubblewrap", Times(1.5), || succeed(&mut bubblewrap))
        .against("`codex sandbox`", Target::None, || succeed(&mut codex))
        .only(30)
        .against("sandbox-runtime", Target::None, || succeed(&mut srt))
        .only(15)
        .run()
}

fn cold_start_unprivileged() -> Standing {
    let site = Site::with_repository();
    // The user may not be able to reach the build folder.
    site.sh("cp $TOOLGATE ~/toolgate");
    site.sh(&format!("chown -R {NOBODY}:{NOBODY} ~/.."));
    let mut ours = command(&site, &format!("{} run -- true", site.path("~/toolgate").display()));
    let mut bubblewrap = command(&site, &bubblewrap(&site));
    // One thread takes the user's ids, because `Command::uid` would add a fork to each start.
    let as_nobody = || {
        let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
        set_thread_groups(&[]).unwrap();
        set_thread_res_gid(group, group, group).unwrap();
        set_thread_res_uid(user, user, user).unwrap();
        race("The same as an ordinary user", 300, || succeed(&mut ours))
            .against("bubblewrap", Times(1.5), || succeed(&mut bubblewrap))
            .run()
    };
    std::thread::scope(|threads| threads.spawn(as_nobody).join().unwrap())
}

fn bubblewrap(site: &Site) -> String {
    let folder = site.workspace.display();
    format!(
        "bwrap --unshare-all --die-with-parent --new-session --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp \
         --bind {folder} {folder} true"
    )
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
