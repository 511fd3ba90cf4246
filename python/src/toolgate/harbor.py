"""An environment for Harbor: `harbor run --env toolgate.harbor:ToolgateEnvironment`."""

from pathlib import Path, PurePosixPath
from typing import Literal, cast

import anyio
from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy

from . import _images
from ._async_sandbox import AsyncSandbox
from ._errors import ToolgateError
from ._types import Options

# Harbor stops each trial itself. This only bounds what a killed run leaves on a shared server.
_TTL_SECONDS = 2 * 24 * 3600
# Harbor's transfers act as `docker cp` does, whoever the task's user is.
_ROOT = "0"


class ToolgateOptions(EnvironmentOptions):
    engine: Literal["docker", "podman", "k8s"] = "docker"


class ToolgateEnvironment(BaseEnvironment):
    options_model = ToolgateOptions
    options: ToolgateOptions
    _sandbox: AsyncSandbox | None = None

    @staticmethod
    def type() -> str:
        return "toolgate"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            dynamic_network_policy=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    @property
    def sandbox(self) -> AsyncSandbox:
        if self._sandbox is None:
            raise ToolgateError("the environment has not been started")
        return self._sandbox

    def _validate_definition(self) -> None:
        folder = self.environment_dir
        if (folder / definition.COMPOSE_FILE_NAME).exists():
            raise ValueError(f"toolgate runs one container for a task, and {folder} uses Compose")
        image = self.task_env_config.docker_image
        definition.require_agent_environment_definition(folder, docker_image=image)

    async def start(self, force_build: bool) -> None:
        options: Options = {
            "runtime": f"{self.options.engine}:{await self._image(force_build)}",
            "root": True,
            "workdir": self.task_env_config.workdir or "image",
            "env": self._startup_env(),
            "allow_net": _hosts(self.network_policy),
            "labels": {"harbor": self.session_id[:200]},
            "ttl_seconds": _TTL_SECONDS,
        }
        if cpus := self._effective_cpus:
            options["cpus"] = cpus
        if megabytes := self._effective_memory_mb:
            options["memory"] = f"{megabytes}m"
        self._sandbox = await AsyncSandbox.create(**options)
        made = await self.ensure_dirs(self._mount_targets(writable_only=True))
        if made and made.return_code != 0:
            raise ToolgateError(f"cannot make Harbor's folders: {made.stderr}")
        await _images.run_entrypoint(self._sandbox, options["runtime"])
        await self._upload_environment_dir_after_start()

    async def _image(self, force_build: bool) -> str | None:
        folder, named = self.environment_dir, self.task_env_config.docker_image
        if definition.should_use_prebuilt_docker_image(
            folder, docker_image=named, force_build=force_build
        ):
            return named
        dockerfile = folder / definition.DOCKERFILE_NAME
        engine = self.options.engine
        return await _images.build(engine, dockerfile, folder, use_cache=not force_build)

    async def stop(self, delete: bool) -> None:
        if self._sandbox is not None:
            await (self._sandbox.delete() if delete else self._sandbox.close())

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        await self.sandbox.update(allow_net=_hosts(network_policy))

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        process = await self.sandbox.start(
            command,
            cwd=cwd,
            env=self._merge_env(env),
            user=None if user is None else str(user),
            timeout_seconds=timeout_sec or None,
            max_output_bytes=1 << 30,
        )
        try:
            result = await process.wait()
        except anyio.get_cancelled_exc_class():
            # Harbor cancels an agent that is out of time, and it must not work on during the tests.
            with anyio.CancelScope(shield=True):
                await process.kill()
            raise
        if result.timed_out:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        if result.truncated:
            self.logger.warning(f"only the start of the output of {command!r:.200} is kept")
        for note in result.notes:
            self.logger.debug(note)
        code = cast(int, result.exit_code)
        return ExecResult(stdout=result.stdout, stderr=result.stderr, return_code=code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        target = PurePosixPath(target_path)
        await self.sandbox.upload(source_path, str(target.parent), name=target.name, user=_ROOT)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self.sandbox.upload(source_dir, target_dir, user=_ROOT)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        content = await self.sandbox.read(source_path, user=_ROOT)
        await anyio.Path(target_path).parent.mkdir(parents=True, exist_ok=True)
        await anyio.Path(target_path).write_bytes(content)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.sandbox.download(source_dir, target_dir, user=_ROOT)


def _hosts(policy: NetworkPolicy) -> list[str] | None:
    """None is all that the server allows."""
    return None if policy.network_mode == NetworkMode.PUBLIC else policy.allowed_hosts
