"""The sync client."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any, Self, Unpack, cast

import httpx

from . import _archives, _routes
from ._archives import LocalPath
from ._errors import SandboxLost, ToolgateError
from ._routes import CHUNK_SIZE, Request, SandboxRoutes
from ._server import Server
from ._types import Command, ExecOptions, Info, Options, Result, SnapshotInfo, Update


class _Connection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.client = httpx.Client(**server._client_options())

    @contextmanager
    def stream(self, request: Request) -> Iterator[httpx.Response]:
        with _routes.transport_errors(self.server):
            response = self.client.send(request.build(self.client), stream=True)
            with closing(response):
                if not response.is_success:
                    response.read()
                    raise _routes.error(response)
                yield response

    def json(self, request: Request) -> Any:
        with self.stream(request) as response:
            response.read()
            return response.json()


def _ask(server: Server, request: Request) -> Any:
    connection = _Connection(server)
    with connection.client:
        return connection.json(request)


class Sandbox:
    """A separate sandbox. The end of a `with` block deletes it. Threads may share one."""

    def __init__(self, id: str, server: Server) -> None:
        self.id = id
        self.server = server
        self._connection = _Connection(server)
        self._routes = SandboxRoutes(id)

    @classmethod
    def create(
        cls, source: str | None = None, *, server: Server | None = None, **options: Unpack[Options]
    ) -> Self:
        """Starts empty, or with the files of the snapshot or sandbox whose id is `source`."""
        server = server or Server.default()
        return cls(_ask(server, _routes.create(server, source, options))["id"], server)

    @classmethod
    def connect(cls, id: str, *, server: Server | None = None) -> Self:
        """Finds a sandbox that exists, such as one that has persisted."""
        server = server or Server.default()
        return cls(_ask(server, SandboxRoutes(id).info())["id"], server)

    @staticmethod
    def find(
        labels: Mapping[str, str] | None = None, *, server: Server | None = None
    ) -> list[Info]:
        """This key's sandboxes that have all of `labels`."""
        return list(_ask(server or Server.default(), _routes.listing("/sandboxes", labels)))

    @staticmethod
    def find_snapshots(
        labels: Mapping[str, str] | None = None, *, server: Server | None = None
    ) -> list[SnapshotInfo]:
        return list(_ask(server or Server.default(), _routes.listing("/snapshots", labels)))

    @staticmethod
    def delete_snapshot(id: str, *, server: Server | None = None) -> None:
        _ask(server or Server.default(), _routes.delete_snapshot(id))

    def exec(self, command: Command, **options: Unpack[ExecOptions]) -> Result:
        """Runs a command to its end. A command that fails or times out raises nothing."""
        return _routes.result(self._connection.json(self._routes.exec(command, options)))

    def start(self, command: Command, **options: Unpack[ExecOptions]) -> "Process":
        """Starts a command that goes on in the background."""
        return self.attach(self._connection.json(self._routes.start(command, options))["id"])

    def attach(self, id: str) -> "Process":
        return Process(self, id)

    def read(self, path: str, *, user: str | None = None, max_bytes: int | None = None) -> bytes:
        content = bytearray()
        with self._connection.stream(self._routes.read(path, user)) as response:
            for chunk in response.iter_bytes():
                content += chunk
                _routes.check_size(path, content, max_bytes)
        return bytes(content)

    def write(self, path: str, content: str | bytes, *, user: str | None = None) -> None:
        """Makes the folders above `path` too. The write shows in the diff."""
        self._connection.json(self._routes.write(path, content, user))

    def seed(self, source: LocalPath, folder: str = ".", *, user: str | None = None) -> None:
        """Copies a local folder's contents in, and starts the diff afresh from there."""
        self._unpack(source, folder, None, user, keep_baseline=False)

    def upload(
        self,
        source: LocalPath,
        folder: str = ".",
        *,
        name: str | None = None,
        user: str | None = None,
    ) -> None:
        """Copies in a local folder's contents, or one file under `name`. They show in the diff."""
        self._unpack(source, folder, name, user, keep_baseline=True)

    def _unpack(
        self,
        source: LocalPath,
        folder: str,
        name: str | None,
        user: str | None,
        keep_baseline: bool,
    ) -> None:
        with tempfile.TemporaryFile() as archive:
            _archives.pack(archive, source, name)
            chunks = iter(lambda: archive.read(CHUNK_SIZE), b"")
            self._connection.json(self._routes.upload(folder, chunks, user, keep_baseline))

    def download(self, path: str, folder: LocalPath, *, user: str | None = None) -> None:
        """Copies the contents of the folder `path` into a local folder."""
        with tempfile.TemporaryFile() as archive:
            with self._connection.stream(self._routes.download(path, user)) as response:
                archive.writelines(response.iter_bytes())
            _archives.unpack(archive, folder)

    def diff(self, since: str | None = None) -> str:
        """A patch for `git apply`: all that changed since `seed`, or since a snapshot."""
        with self._connection.stream(self._routes.diff(since)) as response:
            return _routes.patch_text(response.read())

    def fork(self, **options: Unpack[Options]) -> Self:
        """A new sandbox with a copy of this one's files, and none of its processes."""
        return self.create(self.id, server=self.server, **options)

    def snapshot(
        self, *, labels: Mapping[str, str] | None = None, ttl_seconds: int | None = None
    ) -> str:
        """Keeps the files as they are now, and returns an id for `create`."""
        return str(self._connection.json(self._routes.snapshot(labels, ttl_seconds))["id"])

    def info(self) -> Info:
        return cast(Info, self._connection.json(self._routes.info()))

    def update(self, **changes: Unpack[Update]) -> None:
        self._connection.json(self._routes.update(changes))

    def delete(self) -> None:
        """Does nothing if the sandbox has gone already."""
        with suppress(SandboxLost):
            _ask(self.server, self._routes.delete())
        self.close()

    def close(self) -> None:
        """Closes the connections, and leaves the sandbox as it is."""
        self._connection.client.close()
        self._connection = _Connection(self.server)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.delete()


class Process:
    """A command in the background."""

    def __init__(self, sandbox: Sandbox, id: str) -> None:
        self.id = id
        self._sandbox = sandbox

    def output(self, offset: int = 0) -> Iterator[Result]:
        """The output from `offset` on, as it comes. The last part has the exit code."""
        request = self._sandbox._routes.attach(self.id, offset)
        with self._sandbox._connection.stream(request) as response:
            for line in response.iter_lines():
                if part := _routes.event(line):
                    yield part
                    if part.exit_code is not None:
                        return
        raise ToolgateError("the output ended before the command did", "unreachable")

    def wait(self) -> Result:
        return _routes.joined(list(self.output()))

    def kill(self) -> None:
        self._sandbox._connection.json(self._sandbox._routes.kill(self.id))
