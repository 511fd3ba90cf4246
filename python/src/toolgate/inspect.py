"""A sandbox provider for Inspect, which finds it as `sandbox="toolgate"`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, cast, overload

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from . import _compose, _images
from ._async_sandbox import AsyncSandbox
from ._errors import SandboxLost, ToolgateError, UserUnavailable
from ._types import Options

# Inspect cleans up each sample itself. This only bounds what a killed run leaves on a shared server.
_TTL_SECONDS = 2 * 24 * 3600
_MAX_REPLY_BYTES = 32 << 20
_CANNOT_EXECUTE = 126


class ToolgateConfig(BaseModel, frozen=True, extra="forbid"):
    """The arguments of `Sandbox.create`, for each sample."""

    source: str | None = None
    runtime: str | None = None
    workdir: str | None = None
    root: bool | None = None
    env: dict[str, str] | None = None
    allow_net: list[str] | None = None
    memory: int | str | None = None
    cpus: float | None = None
    pids: int | None = None
    disk: int | str | None = None
    ttl_seconds: int | None = None

    def __hash__(self) -> int:
        return hash(json.dumps(self.model_dump(), sort_keys=True))


@sandboxenv(name="toolgate")
class ToolgateSandboxEnvironment(SandboxEnvironment):
    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self.sandbox = sandbox

    @classmethod
    def config_files(cls) -> list[str]:
        compose = ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]
        return [*compose, "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return ToolgateConfig(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        # An image is built here first, so that the samples all find it in the engine's cache.
        await _options_of(config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        options: Options = {"ttl_seconds": _TTL_SECONDS, "labels": {"inspect": task_name[:60]}}
        options |= await _options_of(config)
        source = config.source if isinstance(config, ToolgateConfig) else None
        sandbox = await AsyncSandbox.create(source, **options)
        try:
            if isinstance(config, str | ComposeConfig) and _compose.keeps_entrypoint(config):
                await _images.run_entrypoint(sandbox, options["runtime"])
        except BaseException:
            await sandbox.delete()
            raise
        return {"default": cls(sandbox)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls).sandbox.delete()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        for info in await AsyncSandbox.find():
            if "inspect" in info["labels"] and id in (None, info["id"]):
                await (await AsyncSandbox.connect(info["id"])).delete()

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        with _inspects_errors():
            result = await self.sandbox.exec(
                cmd,
                stdin=input,
                cwd=cwd,
                env=env,
                user=user,
                timeout_seconds=timeout or None,
                max_output_bytes=min(
                    SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE, _MAX_REPLY_BYTES
                ),
            )
        stdout, stderr, code = result.stdout, result.stderr, cast(int, result.exit_code)
        if result.timed_out:
            message = f"Command timed out after {timeout} seconds"
            raise SandboxTimeoutError(message, stdout + stderr, reason="command")
        if result.truncated:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit, stdout + stderr)
        if code == _CANNOT_EXECUTE and stderr.startswith("toolgate: "):
            raise PermissionError(stderr.strip())
        return ExecResult(success=code == 0, returncode=code, stdout=stdout, stderr=stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with _inspects_errors():
            await self.sandbox.write(file, contents, user=user)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with _inspects_errors():
            try:
                content = await self.sandbox.read(file, user=user, max_bytes=limit)
            except ToolgateError as error:
                if error.kind != "too_large":
                    raise
                limit_text = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
                raise OutputLimitExceededError(limit_text, None) from error
        return content.decode() if text else content


async def _options_of(config: SandboxEnvironmentConfigType | None) -> Options:
    if config is None:
        return {}
    if isinstance(config, str | ComposeConfig):
        return await _compose.options_of(config)
    if not isinstance(config, ToolgateConfig):
        raise TypeError(f"expected a ToolgateConfig, and not a {type(config).__name__}")
    return cast(Options, config.model_dump(exclude_none=True, exclude={"source"}))


@contextmanager
def _inspects_errors() -> Iterator[None]:
    try:
        yield
    except UserUnavailable as error:
        raise SandboxUserUnsupportedError(str(error)) from error
    except SandboxLost as error:
        raise SandboxUnavailableError(str(error)) from error
