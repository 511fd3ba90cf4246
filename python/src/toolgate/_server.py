"""Finds the server to talk to, or starts a private one."""

import atexit
import functools
import importlib.metadata
import os
import secrets
import subprocess
import tempfile
import threading
from pathlib import Path
from typing import Any, Self

import httpx

from ._errors import ToolgateError

_READY = "toolgate is listening on "
# Only the program that starts a private server has its key, so the server grants all of this.
_GRANTS = ("--allow-runtime=*", "--allow-runtime=k8s:*", "--allow-root", "--allow-net=all")

_starting = threading.Lock()
# Loading the root certificates takes longer than creating a sandbox.
_ssl_context = functools.cache(httpx.create_ssl_context)


class Server:
    """A running `toolgate serve`."""

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self.url = url
        self.api_key = api_key
        self._process: subprocess.Popen[str] | None = None

    @classmethod
    def default(cls) -> "Server":
        """The server at $TOOLGATE_URL, or else a private one that this whole program shares."""
        if url := os.environ.get("TOOLGATE_URL"):
            return cls(url, os.environ.get("TOOLGATE_API_KEY"))
        with _starting:
            return _shared()

    @classmethod
    def private(cls, *flags: str) -> Self:
        """Starts a server with more `flags`. It stops at `stop`, or when this program ends."""
        key_file = _key_file()
        command = [_binary(), "serve", "--host=127.0.0.1", "--port=0", "--stop-with-stdin"]
        command += ["--tools=exec,read,write", "--workspace=none", f"--api-key-file={key_file}"]
        with tempfile.TemporaryFile("w+") as errors:
            process = subprocess.Popen(
                [*command, *_GRANTS, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env={"TOOLGATE_MAX_SANDBOXES": "4096", **os.environ},
                # Ctrl-C must leave the server running, so that the program can clean up.
                start_new_session=True,
            )
            line = process.stdout.readline() if process.stdout else ""
            if not line.startswith(_READY):
                process.communicate()
                errors.seek(0)
                raise ToolgateError(f"toolgate did not start:\n{errors.read()}", "unreachable")
        server = cls(line.removeprefix(_READY).strip(), key_file.read_text().strip())
        server._process = process
        atexit.register(server._stop_at_exit, os.getpid())
        return server

    @property
    def is_private(self) -> bool:
        return self._process is not None

    def stop(self) -> None:
        """Stops a private server, which removes its sandboxes unless they persist."""
        if self._process and self._process.returncode is None:
            self._process.terminate()
            self._process.communicate()

    def _stop_at_exit(self, starter: int) -> None:
        # A forked child inherits this handler, and the server is not the child's to stop.
        if os.getpid() == starter:
            self.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _client_options(self) -> dict[str, Any]:
        return {
            "base_url": self.url,
            "headers": {"authorization": f"Bearer {self.api_key}"} if self.api_key else {},
            # A command may run for a day, and the server holds its time limit.
            "timeout": httpx.Timeout(None, connect=30),
            "limits": httpx.Limits(max_connections=None),
            "trust_env": not self.is_private,
            "verify": _ssl_context(),
        }


@functools.cache
def _shared() -> Server:
    return Server.private()


def _binary() -> str:
    if named := os.environ.get("TOOLGATE_BINARY"):
        return named
    installed = importlib.metadata.files("toolgate") or []
    return next((str(file.locate()) for file in installed if file.name == "toolgate"), "toolgate")


def _key_file() -> Path:
    """The key lasts, because snapshots and sandboxes that persist belong to the key that made them.

    It is in the state folder, which no sandbox can read.
    """
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "toolgate")
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=state, buffering=1) as new:
        new.write(f"{secrets.token_hex(32)}\n")
        try:
            os.link(new.name, state / "python-key")
        except FileExistsError:
            pass
    return state / "python-key"
