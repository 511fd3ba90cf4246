"""Describes each request and reads each reply, with no I/O, for both the sync and async client."""

import json
import os
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote

import httpx

from . import _errors
from ._errors import ToolgateError
from ._server import Server
from ._types import Command, ExecOptions, Options, Result, Update

CHUNK_SIZE = 1 << 20


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: Mapping[str, str | int | list[str] | None] = field(default_factory=dict)
    content: Any = None
    """Bytes, or an iterator of them."""

    def build(self, client: httpx.Client | httpx.AsyncClient) -> httpx.Request:
        query = {name: value for name, value in self.query.items() if value is not None}
        return client.build_request(self.method, self.path, params=query, content=self.content)


def create(server: Server, source: str | None, options: Options) -> Request:
    # A private server allows every host, so a sandbox there is offline unless it asks.
    offline: Options = {"allow_net": []} if server.is_private and source is None else {}
    return Request("POST", "/sandboxes", content=_json({"from": source, **offline, **options}))


def listing(path: str, labels: Mapping[str, str] | None) -> Request:
    return Request("GET", path, {"label": [f"{k}={v}" for k, v in (labels or {}).items()]})


def delete_snapshot(id: str) -> Request:
    return Request("DELETE", f"/snapshots/{quote(id, safe='')}")


class SandboxRoutes:
    def __init__(self, id: str) -> None:
        self._path = f"/sandboxes/{quote(id, safe='')}"

    def info(self) -> Request:
        return Request("GET", self._path)

    def update(self, changes: Update) -> Request:
        return Request("PATCH", self._path, content=_json(changes))

    def delete(self) -> Request:
        return Request("DELETE", self._path)

    def exec(self, command: Command, options: ExecOptions) -> Request:
        fields, stdin = _exec_fields(command, options)
        if len(stdin) <= CHUNK_SIZE:
            fields["stdin"] = b64encode(stdin).decode()
            return Request("POST", f"{self._path}/exec", content=_json(fields))
        # This form has no limit on size, but an approval cannot show its input.
        body = _json(fields) + b"\n" + stdin
        return Request("POST", f"{self._path}/exec", {"stdin": "body"}, body)

    def start(self, command: Command, options: ExecOptions) -> Request:
        fields, stdin = _exec_fields(command, options)
        fields |= {"stdin": b64encode(stdin).decode(), "background": True}
        return Request("POST", f"{self._path}/exec", content=_json(fields))

    def attach(self, id: str, offset: int) -> Request:
        return replace(self.kill(id), method="GET", query={"offset": offset, "stream": "true"})

    def kill(self, id: str) -> Request:
        return Request("DELETE", f"{self._path}/exec/{quote(id, safe='')}")

    def read(self, path: str, user: str | None) -> Request:
        return Request("GET", f"{self._path}/file", {"path": path, "user": user})

    def write(self, path: str, content: str | bytes, user: str | None) -> Request:
        return replace(self.read(path, user), method="PUT", content=_bytes(content))

    def download(self, path: str, user: str | None) -> Request:
        return Request("GET", f"{self._path}/files", {"path": path, "user": user})

    def upload(self, path: str, chunks: Any, user: str | None, keep_baseline: bool) -> Request:
        query = {"path": path, "user": user, "baseline": "keep" if keep_baseline else None}
        return Request("PUT", f"{self._path}/files", query, chunks)

    def diff(self, since: str | None) -> Request:
        return Request("GET", f"{self._path}/diff", {"since": since})

    def snapshot(self, labels: Mapping[str, str] | None, ttl_seconds: int | None) -> Request:
        fields = {"labels": labels, "ttl_seconds": ttl_seconds}
        return Request("POST", f"{self._path}/snapshots", content=_json(fields))


def error(response: httpx.Response) -> ToolgateError:
    try:
        return _errors.from_json(response.json()["error"])
    except (ValueError, KeyError, TypeError):
        return ToolgateError(
            f"{response.url} answered {response.status_code}: {response.text:.300}"
        )


@contextmanager
def transport_errors(server: Server) -> Iterator[None]:
    try:
        yield
    except httpx.TransportError as cause:
        raise ToolgateError(
            f"no whole answer from {server.url}: {cause!r}", "unreachable"
        ) from cause


def result(reply: dict[str, Any]) -> Result:
    if "error" in reply:
        raise _errors.from_json(reply["error"])
    return Result(
        stdout_bytes=b64decode(reply["stdout"]),
        stderr_bytes=b64decode(reply["stderr"]),
        **{k: reply[k] for k in ("id", "exit_code", "timed_out", "truncated", "notes", "offset")},
    )


def event(line: str) -> Result | None:
    """Reads one line of server-sent events. The server puts each reply on a line of its own."""
    return result(json.loads(line.removeprefix("data:"))) if line.startswith("data:") else None


def joined(parts: Sequence[Result]) -> Result:
    return replace(
        parts[-1],
        stdout_bytes=b"".join(part.stdout_bytes for part in parts),
        stderr_bytes=b"".join(part.stderr_bytes for part in parts),
    )


def check_size(path: str, content: bytearray, max_bytes: int | None) -> None:
    if max_bytes is not None and len(content) > max_bytes:
        raise ToolgateError(f"{path} is larger than {max_bytes} bytes", "too_large")


def patch_text(patch: bytes) -> str:
    """Bytes that are not UTF-8 become surrogates, which `write` and `stdin` turn back."""
    return patch.decode(errors="surrogateescape")


def _exec_fields(command: Command, options: ExecOptions) -> tuple[dict[str, Any], bytes]:
    fields: dict[str, Any] = {**options, "encoding": "base64"}
    fields["command" if isinstance(command, str) else "argv"] = command
    return fields, _bytes(fields.pop("stdin", None) or b"")


def _bytes(content: str | bytes) -> bytes:
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


def _json(fields: Mapping[str, object]) -> bytes:
    return json.dumps(fields, default=_plain).encode()


def _plain(value: Any) -> object:
    return dict(value) if isinstance(value, Mapping) else os.fspath(value)
