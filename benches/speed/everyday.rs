//! Everyday work inside, beside the same on the host: connections, installs, builds, and what they add to a start.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;

use toolgate_gateway::caches::CACHES;

use crate::harness::{Site, Website, source_root};
use crate::race::Target::{PlusMs, Times};
use crate::race::{ms, race, succeed};
use crate::report::{row, verdict};

/// Prints the median time to connect and to get the server's first byte, in milliseconds.
const CONNECT: &str = "import socket, statistics, sys, time
address = socket.gethostbyname(sys.argv[1]), int(sys.argv[2])
def once():
    start = time.perf_counter()
    with socket.create_connection(address) as connection:
        connection.recv(1)
        return 1000 * (time.perf_counter() - start)
print(statistics.median(once() for _ in range(500)))";

pub(crate) fn all() {
    connections();
    starts();
    installs();
}

fn connections() {
    let (site, website) = (Site::new(), Website::plain());
    let server = site.serve(&["--allow-net=db.localhost"]);
    let (port, get) = (website.port, "curl -sSf -o /dev/null");
    let url = format!("http://db.localhost:{port}/zeros/1000000000");
    // curl takes such a name for the loopback, unless it is given the address.
    let resolve =
        format!("--resolve db.localhost:{port}:$(getent hosts db.localhost | cut -d' ' -f1)");
    race("1 GB by a direct connection", 5, || {
        drop(server.sh(&format!("{get} --noproxy '*' {resolve} {url}")))
    })
    .against("the proxy's tunnel", Times(1.25), || {
        drop(server.sh(&format!("{get} --noproxy '' --proxytunnel {url}")))
    })
    .run();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let _ = socket.write_all(b"!").and_then(|()| socket.read(&mut [0]));
        }
    });
    site.put("connect.py", CONNECT);
    let times = [
        server.sh(&format!("python3 connect.py db.localhost {port}")),
        site.sh(&format!("python3 connect.py 127.0.0.1 {port}")),
    ];
    let [ours, theirs] = times.map(|time| time.trim().parse::<f64>().unwrap());
    let (work, gap) = ("Connect directly, and read one byte", format!("+{}", ms(ours - theirs)));
    row([
        work,
        &ms(ours),
        "on the host",
        &ms(theirs),
        &gap,
        &verdict("≤ +1 ms", ours - theirs <= 1.0),
    ]);
}

fn starts() {
    let (bare, some, all) = (Site::new(), Site::new(), Site::new());
    for cache in &CACHES {
        let folder = cache.on_host.last().unwrap();
        all.sh(&format!("mkdir -p {folder}"));
        if ["cargo", "npm", "pip"].contains(&cache.toolchain) {
            some.sh(&format!("mkdir -p {folder}"));
        }
    }
    let start = |site: &Site, flags: &[&str]| {
        succeed(site.toolgate(&[&["run"], flags, &["true"]].concat()).env_remove("CARGO_HOME"))
    };
    for (work, site, flags) in [
        ("A cold start, with the caches of cargo, npm and pip", &some, &[][..]),
        ("With every cache in the table", &all, &[]),
        ("With an allowed host", &bare, &["--allow-net=db.localhost"]),
    ] {
        race(work, 200, || start(site, flags))
            .against("without", PlusMs(2.0), || start(&bare, &[]))
            .run();
    }
}

fn installs() {
    let (node, python, rust) = (Site::with_repository(), Site::with_repository(), Site::new());
    node.sh("echo node_modules > .gitignore; echo {} > package.json");
    python.sh("echo .venv > .gitignore; python3 -m venv .venv");
    rust.sh(&format!("git clone -q '{}' .", source_root().display()));
    let quiet = "--silent --no-audit --prefer-offline";
    for (work, site, preset, first, script) in [
        (
            "`npm ci` of eslint and webpack",
            &node,
            "@npm",
            "npm install --silent eslint@9 webpack@5",
            &*format!("npm ci {quiet}"),
        ),
        (
            "`pip install` of Flask, pytest and requests",
            &python,
            "@pypi",
            "true",
            ".venv/bin/pip install -q --force-reinstall --disable-pip-version-check flask pytest requests",
        ),
        (
            "`cargo build` of toolgate's protocol crate",
            &rust,
            "@cargo",
            "true",
            "touch crates/protocol/src/lib.rs; cargo build -q -p toolgate-protocol",
        ),
    ] {
        // The registries are reached as this machine reaches them.
        let with_own_network = |mut command: std::process::Command| {
            let is_for_network = |name: &str| {
                name.to_lowercase().ends_with("_proxy")
                    || name.contains("CERT")
                    || name.contains("CA_")
            };
            succeed(
                command
                    .envs(std::env::vars().filter(|(name, _)| is_for_network(name)))
                    .stderr(Stdio::inherit()),
            );
        };
        let on_host = |script: &str| {
            let mut shell = site.program("sh");
            shell.args(["-ec", script]);
            with_own_network(shell);
        };
        on_host(&format!("{first}; {script}"));
        race(work, 7, || {
            with_own_network(site.toolgate(&["run", "--allow-net", preset, "sh", "-ec", script]))
        })
        .against("on the host", Times(1.1), || on_host(script))
        .run();
    }
}
