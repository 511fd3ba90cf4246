"""The async client. Each method does what `Sandbox` documents. It runs on asyncio and on Trio."""

import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import IO, Any, Self, Unpack, cast

import anyio
import httpx
from anyio.to_thread import run_sync

from . import _archives, _routes
from ._archives import LocalPath
from ._errors import SandboxLost, ToolgateError
from ._routes import CHUNK_SIZE, Request, SandboxRoutes
from ._server import Server
from ._types import Command, ExecOptions, Info, Options, Result, SnapshotInfo, Update

_SECONDS_TO_CLEAN_UP = 30


class _Connection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.client = httpx.AsyncClient(**server._client_options())

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[httpx.Response]:
        with _routes.transport_errors(self.server):
            response = await self.client.send(request.build(self.client), stream=True)
            async with aclosing(response):
                if not response.is_success:
                    await response.aread()
                    raise _routes.error(response)
                yield response

    async def json(self, request: Request) -> Any:
        async with self.stream(request) as response:
            await response.aread()
            return response.json()


async def _ask(server: Server, request: Request) -> Any:
    connection = _Connection(server)
    async with connection.client:
        return await connection.json(request)


async def _or_default(server: Server | None) -> Server:
    return server or await run_sync(Server.default)


async def _chunks(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await run_sync(file.read, CHUNK_SIZE):
        yield chunk


class AsyncSandbox:
    """A separate sandbox. The end of an `async with` block deletes it."""

    def __init__(self, id: str, server: Server) -> None:
        self.id = id
        self.server = server
        self._connection = _Connection(server)
        self._routes = SandboxRoutes(id)

    @classmethod
    async def create(
        cls, source: str | None = None, *, server: Server | None = None, **options: Unpack[Options]
    ) -> Self:
        server = await _or_default(server)
        return cls((await _ask(server, _routes.create(server, source, options)))["id"], server)

    @classmethod
    async def connect(cls, id: str, *, server: Server | None = None) -> Self:
        server = await _or_default(server)
        return cls((await _ask(server, SandboxRoutes(id).info()))["id"], server)

    @staticmethod
    async def find(
        labels: Mapping[str, str] | None = None, *, server: Server | None = None
    ) -> list[Info]:
        return list(await _ask(await _or_default(server), _routes.listing("/sandboxes", labels)))

    @staticmethod
    async def find_snapshots(
        labels: Mapping[str, str] | None = None, *, server: Server | None = None
    ) -> list[SnapshotInfo]:
        return list(await _ask(await _or_default(server), _routes.listing("/snapshots", labels)))

    @staticmethod
    async def delete_snapshot(id: str, *, server: Server | None = None) -> None:
        await _ask(await _or_default(server), _routes.delete_snapshot(id))

    async def exec(self, command: Command, **options: Unpack[ExecOptions]) -> Result:
        return _routes.result(await self._connection.json(self._routes.exec(command, options)))

    async def start(self, command: Command, **options: Unpack[ExecOptions]) -> "AsyncProcess":
        started = await self._connection.json(self._routes.start(command, options))
        return self.attach(started["id"])

    def attach(self, id: str) -> "AsyncProcess":
        return AsyncProcess(self, id)

    async def read(
        self, path: str, *, user: str | None = None, max_bytes: int | None = None
    ) -> bytes:
        content = bytearray()
        async with self._connection.stream(self._routes.read(path, user)) as response:
            async for chunk in response.aiter_bytes():
                content += chunk
                _routes.check_size(path, content, max_bytes)
        return bytes(content)

    async def write(self, path: str, content: str | bytes, *, user: str | None = None) -> None:
        await self._connection.json(self._routes.write(path, content, user))

    async def seed(self, source: LocalPath, folder: str = ".", *, user: str | None = None) -> None:
        await self._unpack(source, folder, None, user, keep_baseline=False)

    async def upload(
        self,
        source: LocalPath,
        folder: str = ".",
        *,
        name: str | None = None,
        user: str | None = None,
    ) -> None:
        await self._unpack(source, folder, name, user, keep_baseline=True)

    async def _unpack(
        self,
        source: LocalPath,
        folder: str,
        name: str | None,
        user: str | None,
        keep_baseline: bool,
    ) -> None:
        with tempfile.TemporaryFile() as archive:
            await run_sync(_archives.pack, archive, source, name)
            request = self._routes.upload(folder, _chunks(archive), user, keep_baseline)
            await self._connection.json(request)

    async def download(self, path: str, folder: LocalPath, *, user: str | None = None) -> None:
        with tempfile.TemporaryFile() as archive:
            async with self._connection.stream(self._routes.download(path, user)) as response:
                async for chunk in response.aiter_bytes():
                    archive.write(chunk)
            await run_sync(_archives.unpack, archive, folder)

    async def diff(self, since: str | None = None) -> str:
        async with self._connection.stream(self._routes.diff(since)) as response:
            return _routes.patch_text(await response.aread())

    async def fork(self, **options: Unpack[Options]) -> Self:
        return await self.create(self.id, server=self.server, **options)

    async def snapshot(
        self, *, labels: Mapping[str, str] | None = None, ttl_seconds: int | None = None
    ) -> str:
        return str((await self._connection.json(self._routes.snapshot(labels, ttl_seconds)))["id"])

    async def info(self) -> Info:
        return cast(Info, await self._connection.json(self._routes.info()))

    async def update(self, **changes: Unpack[Update]) -> None:
        await self._connection.json(self._routes.update(changes))

    async def delete(self) -> None:
        # A task that is being cancelled must still give its sandbox back.
        with anyio.fail_after(_SECONDS_TO_CLEAN_UP, shield=True):
            with suppress(SandboxLost):
                await _ask(self.server, self._routes.delete())
            await self.close()

    async def close(self) -> None:
        await self._connection.client.aclose()
        self._connection = _Connection(self.server)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.delete()


class AsyncProcess:
    """A command in the background."""

    def __init__(self, sandbox: AsyncSandbox, id: str) -> None:
        self.id = id
        self._sandbox = sandbox

    async def output(self, offset: int = 0) -> AsyncIterator[Result]:
        request = self._sandbox._routes.attach(self.id, offset)
        async with self._sandbox._connection.stream(request) as response:
            async for line in response.aiter_lines():
                if part := _routes.event(line):
                    yield part
                    if part.exit_code is not None:
                        return
        raise ToolgateError("the output ended before the command did", "unreachable")

    async def wait(self) -> Result:
        return _routes.joined([part async for part in self.output()])

    async def kill(self) -> None:
        await self._sandbox._connection.json(self._sandbox._routes.kill(self.id))
