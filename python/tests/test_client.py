"""The sync and async clients, against a private server."""

import inspect
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest

import toolgate
from toolgate import AsyncSandbox, Sandbox, SandboxLost, Server, ToolgateError


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_exec_is_exact():
    with Sandbox.create(env={"A": "1"}) as box:
        data = bytes(range(256)) * 4096
        result = box.exec("cat; echo $A $B >&2; exit 3", stdin=data, env={"B": "$A"})
        assert (result.stdout_bytes, result.stderr, result.exit_code) == (data, "1 $A\n", 3)
        with pytest.raises(toolgate.CommandFailed, match="exited with 3"):
            result.check()
        assert box.exec(("echo", "a  *", Path("b"))).check().stdout == "a  * b\n"
        assert box.exec("sleep 60", timeout_seconds=0.1).timed_out
        assert box.exec("seq 9", max_output_bytes=4).truncated


def test_a_file_error_is_the_built_in_one():
    with Sandbox.create() as box:
        box.write("a b/é&#?.txt", "text")
        assert box.read("a b/é&#?.txt") == b"text"
        with pytest.raises(FileNotFoundError, match="absent") as raised:
            box.read("absent")
        assert pickle.loads(pickle.dumps(raised.value)).kind == "not_found"
        with pytest.raises(IsADirectoryError):
            box.write("a b", "")
        with pytest.raises(ToolgateError, match="unknown field `memroy`"):
            box.fork(memroy="1g")
    with pytest.raises(SandboxLost):
        box.exec("true")


def test_a_forks_diff_applies_to_its_parent(tmp_path):
    (tmp_path / "latin").write_bytes(b"caf\xe9\n")
    with Sandbox.create() as parent:
        parent.seed(tmp_path)
        with parent.fork() as child:
            child.exec("echo more >> latin").check()
            assert parent.diff() == ""
            parent.exec(["git", "apply"], stdin=child.diff()).check()
        assert parent.read("latin") == b"caf\xe9\nmore\n"
        parent.upload(tmp_path / "latin", "tests", name="late")
        assert "b/latin" in parent.diff() and "b/tests/late" in parent.diff()


def test_a_download_stays_in_its_folder(tmp_path):
    with Sandbox.create() as box:
        box.exec("echo 1 > a; ln -s a near; ln -s /etc far").check()
        with pytest.warns(UserWarning, match="far"):
            box.download(".", tmp_path / "out")
    assert sorted(os.listdir(tmp_path / "out")) == ["a", "near"]


def test_a_background_command_can_be_attached_to_again():
    with Sandbox.create() as box:
        process = box.start("echo one; until [ -e go ]; do sleep 0.02; done; cat", stdin="two\n")
        first = next(process.output())
        assert (first.stdout, first.exit_code) == ("one\n", None)
        again = Sandbox.connect(box.id).attach(process.id)
        box.write("go", "")
        assert "".join(part.stdout for part in again.output(first.offset)) == "two\n"
        assert process.wait().check().stdout == "one\ntwo\n"
        sleeper = box.start("sleep 600")
        sleeper.kill()
        assert sleeper.wait().exit_code == 137


def test_what_persists_is_found_by_the_next_private_server():
    with Server.private() as first:
        box = Sandbox.create(server=first, persist=True, labels={"run": "7"})
        box.write("a", "kept")
        snapshot = box.snapshot(labels={"run": "7"})
    with pytest.raises(ToolgateError, match="no whole answer"):
        box.info()
    [info], [listed] = Sandbox.find({"run": "7"}), Sandbox.find_snapshots({"run": "7"})
    with Sandbox.connect(info["id"]) as found, Sandbox.create(listed["id"]) as copy:
        assert found.read("a") == copy.read("a") == b"kept"
    Sandbox.delete_snapshot(snapshot)
    assert Sandbox.find({"run": "7"}) == Sandbox.find_snapshots() == []


def test_a_private_server_needs_its_key_and_keeps_it_from_sandboxes(shared_server, monkeypatch):
    monkeypatch.setenv("TOOLGATE_URL", shared_server.url)
    monkeypatch.setenv("TOOLGATE_API_KEY", shared_server.api_key)
    Sandbox.create().delete()
    monkeypatch.delenv("TOOLGATE_API_KEY")
    with pytest.raises(ToolgateError) as raised:
        Sandbox.create()
    assert raised.value.kind == "unauthorized"
    key_file = Path.home() / ".local/state/toolgate/python-key"
    assert key_file.read_text().strip() == shared_server.api_key
    with Sandbox.create(server=shared_server) as box, pytest.raises(FileNotFoundError):
        assert box.info()["allow_net"] == []
        box.read(str(key_file))


def test_a_private_server_that_cannot_start_says_why():
    with pytest.raises(ToolgateError, match="--memory"):
        Server.private("--memory=much")


def test_a_private_server_ends_with_a_program_that_is_killed():
    script = (
        "import toolgate, time; print(toolgate.Server.default().url, flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as program:
        server = Server(program.stdout.readline().decode().strip(), Server.default().api_key)
        Sandbox.create(server=server)
        program.send_signal(signal.SIGKILL)

    def is_gone():
        try:
            return Sandbox.find(server=server) is None
        except ToolgateError as error:
            return error.kind == "unreachable"

    eventually(is_gone)


@pytest.mark.parametrize(
    "sync, twin", [(Sandbox, AsyncSandbox), (toolgate.Process, toolgate.AsyncProcess)]
)
def test_the_async_client_has_the_same_methods(sync, twin):
    def methods(cls):
        public = [name for name in vars(cls) if not name.startswith("_")]
        return {name: inspect.signature(getattr(cls, name)).parameters for name in public}

    assert methods(sync) == methods(twin)


async def test_the_async_client(tmp_path):
    (tmp_path / "a").write_text("1\n")
    async with await AsyncSandbox.create() as box:
        await box.seed(tmp_path)
        snapshot = await box.snapshot()
        async with await box.fork() as child:
            await child.write("b", "2\n")
            assert "+2" in await child.diff(since=snapshot)
            assert (await (await child.start("cat a b")).wait()).stdout == "1\n2\n"
            await child.download(".", tmp_path / "out")
        await AsyncSandbox.delete_snapshot(snapshot)
        await box.update(labels={"async": "yes"})
        assert [info["id"] for info in await AsyncSandbox.find({"async": "yes"})] == [box.id]
    assert (tmp_path / "out/b").read_text() == "2\n"


async def test_cancelling_kills_the_command_and_deletes_the_sandbox():
    box = await AsyncSandbox.create()
    watcher = Sandbox.connect(box.id)
    with anyio.move_on_after(1):
        await box.exec("sleep 600")
    eventually(lambda: watcher.info()["usage"]["processes"] == 0)
    with anyio.move_on_after(0.1):
        async with box:
            await anyio.sleep_forever()
    with pytest.raises(SandboxLost):
        watcher.info()


def test_the_example_picks_the_patch_that_passes():
    example = Path(__file__).parents[2] / "examples/best_of_n.py"
    output = subprocess.check_output([sys.executable, example], text=True)
    assert "+    return (ordered[middle] + ordered[~middle]) / 2" in output
