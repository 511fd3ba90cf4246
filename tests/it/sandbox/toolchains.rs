use serde_json::json;

use crate::harness::{Server, Site};

fn serve_with_path(site: &Site, folders: &[&str]) -> Server {
    let folders: String =
        folders.iter().map(|at| format!("{}:", site.path(at).display())).collect();
    let mut command = site.serve_command(&[]);
    command.env("PATH", folders + "/usr/bin:/bin");
    Server::start(site, command)
}

#[test]
fn programs_on_path_work_and_the_files_beside_them_stay_out() {
    let site = Site::new();
    site.put("~/.kit/bin/kit", "#!/bin/sh\ncat \"$(dirname \"$0\")/../lib/data\"\n");
    site.put("~/.kit/lib/data", "from kit\n");
    site.put("~/.local/share/app/bin/app", "#!/bin/sh\necho from app\n");
    site.sh("cd ~; chmod +x .kit/bin/kit .local/share/app/bin/app
             mkdir .local/bin; ln -s ../share/app/bin/app .local/bin/app; ln -s .kit current");
    let secrets = ["~/.kit/credentials.toml", "~/.local/share/keyrings/login", "~/notes"];
    let secrets = secrets.map(|name| site.put(name, "SECRET"));

    let sandbox = serve_with_path(&site, &["~/current/bin", "~/.local/bin", "~/"]);
    assert_eq!(sandbox.sh("kit; app"), "from kit\nfrom app\n");
    assert_contains!(sandbox.sh_fails("touch $(command -v kit)"), "Read-only file system");
    for secret in secrets {
        assert_contains!(sandbox.cannot_read(&secret), "No such file");
    }
}

#[test]
fn the_agent_cannot_bring_in_a_folder_by_way_of_path_or_a_venv() {
    let site = Site::new();
    let secret = site.put("~/private/bin/secret", "SECRET\n");
    assert_eq!(serve_with_path(&site, &["~/private/bin"]).read(&secret), "SECRET\n");
    site.sh("ln -s ~/private/bin bin && mkdir .venv && echo \"home = $HOME/private/bin\" > .venv/pyvenv.cfg");
    assert_contains!(serve_with_path(&site, &["bin"]).cannot_read(&secret), "No such file");
}

#[test]
fn cargo_builds() {
    let sandbox = Site::new().serve(&[]);
    assert_eq!(
        sandbox.sh("cargo init -q --name demo --vcs none && cargo run -q"),
        "Hello, world!\n"
    );
}

#[test]
#[ignore = "needs Python"]
fn a_venv_works_whose_python_lies_in_the_users_home() {
    let site = Site::new();
    site.sh(r#"python=$(python3 -c 'import os, sys; print(os.path.realpath(sys.executable))')
        library=$(python3 -c 'import os; print(os.path.dirname(os.__file__))')
        mkdir -p ~/pythons/3/bin ~/pythons/3/lib/${library##*/}
        cp "$python" ~/pythons/3/bin/python3
        tar -C "$library" --exclude=site-packages --exclude=test --exclude=__pycache__ -cf - . |
            tar -C ~/pythons/3/lib/${library##*/} -xf -
        ~/pythons/3/bin/python3 -m venv --without-pip .venv"#);
    let prefixes =
        site.serve(&[]).sh("python -c 'import sys, json; print(sys.prefix, sys.base_prefix)'");
    assert_eq!(
        prefixes,
        format!("{} {}\n", site.path(".venv").display(), site.path("~/pythons/3").display())
    );
}

#[test]
#[ignore = "needs Python"]
fn python_has_locks_processes_and_asyncio() {
    let sandbox = Site::new().serve(&[]);
    let program = "import asyncio, multiprocessing
async def child():
    process = await asyncio.create_subprocess_exec('echo', 'child', stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode()
if __name__ == '__main__':
    with multiprocessing.Lock(), multiprocessing.Pool(2) as pool:
        print(pool.map(abs, [-1, -2]))
    print(asyncio.run(child()), end='')";
    sandbox.write("main.py", program);
    assert_eq!(sandbox.sh("python3 main.py"), "[1, 2]\nchild\n");
}

#[test]
#[ignore = "needs Python"]
fn a_server_from_one_call_answers_the_next() {
    let sandbox = Site::new().serve(&[]);
    sandbox.sh("echo served > page; python3 -m http.server --bind 127.0.0.1 8000 2> /dev/null &");
    sandbox.sh("until (: > /dev/tcp/127.0.0.1/8000) 2> /dev/null; do sleep 0.05; done");
    let fetch = "import urllib.request as u; print(u.urlopen('http://localhost:8000/page').read())";
    assert_eq!(sandbox.sh(&format!("python3 -c \"{fetch}\"")), "b'served\\n'\n");
}

#[test]
#[ignore = "needs Node and npm"]
fn npm_test_runs_and_node_reads_a_childs_output() {
    let sandbox = Site::new().serve(&[]);
    sandbox.write("package.json", &json!({"scripts": {"test": "node test.js"}}).to_string());
    sandbox.write(
        "test.js",
        "require('child_process').exec('echo child', (e, out) => console.log('got', out));",
    );
    assert_contains!(sandbox.sh("npm test"), "got child\n");
}

#[test]
fn a_made_up_python_brings_in_nothing_that_it_links_to() {
    let site = Site::new();
    let secret = site.put("~/private/key", "SECRET\n");
    let library = site.put("~/other/lib/python3/os.py", "shown\n");
    site.sh(
        "mkdir .venv ~/other/bin; ln -s ~/private ~/other/share; ln -s ~/private/key ~/other/bin
        echo \"home = $HOME/other/bin\" > .venv/pyvenv.cfg",
    );
    let sandbox = site.serve(&[]);
    assert_eq!(sandbox.read(&library), "shown\n");
    assert_contains!(sandbox.cannot_read(&secret), "No such file");
}
