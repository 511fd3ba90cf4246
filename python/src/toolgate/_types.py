"""What a caller asks for, and what comes back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NotRequired, Self, TypedDict

from ._errors import CommandFailed

Command = str | Sequence[str]
"""A string is a script for the shell. A list is a program and its arguments."""


class Update(TypedDict, total=False):
    """What can change while a sandbox lives."""

    ttl_seconds: int
    labels: Mapping[str, str]
    allow_net: Sequence[str] | None


class Options(Update, total=False):
    """The fields of `POST /sandboxes`."""

    runtime: str
    workdir: str
    root: bool
    persist: bool
    env: Mapping[str, str]
    memory: int | str
    cpus: float
    pids: int
    disk: int | str
    node_wait_seconds: int


class ExecOptions(TypedDict, total=False):
    stdin: str | bytes | None
    env: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    timeout_seconds: float | None
    max_output_bytes: int | None


class Usage(TypedDict):
    processes: int
    memory_bytes: int
    cpu_seconds: float
    disk_bytes: int


class SnapshotInfo(TypedDict):
    id: str
    runtime: str
    created_at: str
    expires_at: str
    labels: dict[str, str]


class Info(SnapshotInfo):
    workdir: str | None
    root: bool
    persist: bool
    allow_net: list[str] | None
    memory: int | None
    cpus: float | None
    pids: int | None
    disk: int | None
    usage: NotRequired[Usage | None]


@dataclass(frozen=True)
class Result:
    """A command's output, or a part of it, and how the command ended."""

    id: str
    exit_code: int | None
    """None only in a part that is not the last."""
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    truncated: bool
    notes: list[str]
    offset: int
    """Where to attach for the output that follows."""

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")

    def check(self) -> Self:
        """Raises `CommandFailed` unless the exit code is 0."""
        if self.exit_code == 0:
            return self
        how = "timed out" if self.timed_out else f"exited with {self.exit_code}"
        output = (self.stderr or self.stdout)[-2000:]
        message = "\n".join([f"the command {how}: {output}", *self.notes])
        raise CommandFailed(message.strip(), "command_failed")
