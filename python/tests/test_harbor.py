"""`harbor run` on tasks that need real root: the oracle must score 1, and doing nothing 0."""

import functools
import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from toolgate import Sandbox, Server


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The host and port of an apt repository with one package, `greeter`."""
    folder = tmp_path_factory.mktemp("repository")
    script = r"""mkdir -p p/DEBIAN p/usr/bin
        printf 'Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: greets\n' > p/DEBIAN/control
        printf '#!/bin/sh\necho hello\n' > p/usr/bin/greet; chmod -R 755 p
        dpkg-deb --root-owner-group --build p greeter.deb; dpkg-scanpackages . > Packages"""
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"packages.localhost:{server.server_port}"
        server.shutdown()


def write_task(folder, *, solution, test, dockerfile="", settings=""):
    files = {
        "instruction.md": "Make the test pass.",
        "task.toml": f'version = "1.0"\n{settings}',
        "environment/Dockerfile": f"FROM localhost/apt:12\n{dockerfile}",
        "solution/solve.sh": f"#!/bin/bash\nset -e\n{solution}\n",
        "tests/test.sh": f"#!/bin/bash\n({test}) && echo 1 > $0.reward || echo 0 > $0.reward\n"
        "cp $0.reward /logs/verifier/reward.txt\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(scope="module")
def tasks(tmp_path_factory, repository):
    folder = tmp_path_factory.mktemp("tasks")
    sources = f"RUN echo 'deb [trusted=yes] http://{repository} ./' > /etc/apt/sources.list"
    install = "apt-get update && apt-get install -y greeter"
    write_task(folder / "package", dockerfile=sources, solution=install, test="greet")
    write_task(
        folder / "offline",
        dockerfile=sources,
        solution=f"{install} || touch /refused",
        test=f"test -e /refused && {install}",
        settings='[agent]\nnetwork_mode = "no-network"',
    )
    write_task(
        folder / "user",
        solution="useradd -m deploy; install -d -o deploy /srv/app; su deploy -c 'touch /srv/app/own'",
        test='test "$(stat -c %U /srv/app/own)" = deploy',
    )
    write_task(
        folder / "testbed",
        dockerfile="RUN useradd dev; mkdir /testbed; echo bug > /testbed/a; chown -R dev /testbed\n"
        "WORKDIR /testbed",
        solution="sed -i s/bug/$(id -un)/ a",
        test="grep dev /testbed/a",
        settings='[agent]\nuser = "dev"\n[environment]\ncpus = 1\nmemory_mb = 512',
    )
    write_task(
        folder / "entrypoint",
        dockerfile="""ENTRYPOINT ["sh", "-c", "echo 42 > /seed; exec \\"$@\\"", "--"]""",
        solution="cp /seed /out",
        test="grep 42 /out",
    )
    return folder


@pytest.mark.parametrize("agent, reward", [("oracle", 1), ("nop", 0)])
def test_harbor_run(tmp_path, tasks, repository, agent, reward):
    with Server.private(f"--allow-net={repository}") as server:
        command = [Path(sys.executable).with_name("harbor"), "run", "--path", tasks]
        command += ["--agent", agent, "--jobs-dir", tmp_path]
        command += ["--env", "toolgate.harbor:ToolgateEnvironment"]
        variables = {"TOOLGATE_URL": server.url, "TOOLGATE_API_KEY": server.api_key}
        subprocess.run(command, env=os.environ | variables, check=True, timeout=600)
        assert Sandbox.find(server=server) == []
    trials = [json.loads(path.read_text()) for path in tmp_path.glob("*/*/result.json")]
    assert [trial["exception_info"] for trial in trials] == [None] * 5
    rewards = {
        trial["task_name"]: trial["verifier_result"]["rewards"]["reward"] for trial in trials
    }
    assert rewards == dict.fromkeys(["package", "offline", "user", "testbed", "entrypoint"], reward)
