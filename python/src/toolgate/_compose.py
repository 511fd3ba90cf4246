"""Turns an Inspect task's Dockerfile or Compose file into a sandbox's options.

A setting that toolgate cannot honour is an error, since ignoring it could change the task's score.
"""

import os
from pathlib import Path

from inspect_ai.util import (
    ComposeBuild,
    ComposeConfig,
    ComposeService,
    is_dockerfile,
    parse_compose_yaml,
)

from . import _images
from ._types import Options

_HONOURED = {"image", "build", "working_dir", "environment", "mem_limit", "cpus", "pids_limit"}
_HARMLESS = {"init", "stop_grace_period", "pull_policy"}
_IDLE_COMMANDS = ("tail -f /dev/null", "sleep infinity")


async def options_of(config: str | ComposeConfig) -> Options:
    options: Options = {"root": True, "workdir": "image", "allow_net": []}
    folder = Path(config).parent if isinstance(config, str) else Path()
    if is_dockerfile(config):
        return options | {
            "runtime": f"docker:{await _images.build('docker', Path(config), folder)}"
        }
    service = _service(config)
    settings = service.model_dump(exclude_none=True)
    if "$" in str(settings):
        raise ValueError("toolgate does not fill in the variables of a Compose file")
    for name, value in settings.items():
        text = " ".join(map(str, value)) if isinstance(value, list) else value
        is_idle = name in ("command", "entrypoint") and text in _IDLE_COMMANDS
        is_offline = (name, value) == ("network_mode", "none")
        if not (name in _HONOURED | _HARMLESS or name.startswith("x-") or is_idle or is_offline):
            raise ValueError(f"toolgate cannot honour the Compose setting {name}: {value}")

    image = service.image
    if build := service.build:
        build = ComposeBuild(context=build) if isinstance(build, str) else build
        context = folder / (build.context or ".")
        image = await _images.build("docker", context / (build.dockerfile or "Dockerfile"), context)
    options["runtime"] = f"docker:{image}"
    options["workdir"] = service.working_dir or "image"
    options["allow_net"] = [] if service.network_mode == "none" else None
    options["env"] = _variables(service.environment or {})
    if service.mem_limit:
        options["memory"] = str(service.mem_limit).lower().removesuffix("b")
    if service.cpus:
        options["cpus"] = float(service.cpus)
    if service.pids_limit:
        options["pids"] = int(service.pids_limit)
    return options


def keeps_entrypoint(config: str | ComposeConfig) -> bool:
    return is_dockerfile(config) or _service(config).entrypoint is None


def _service(config: str | ComposeConfig) -> ComposeService:
    services = (parse_compose_yaml(config) if isinstance(config, str) else config).services
    if len(services) != 1:
        raise ValueError(f"toolgate runs one service, and the task has {len(services)}")
    return next(iter(services.values()))


def _variables(listed: list[str] | dict[str, str | None]) -> dict[str, str]:
    """A name with no value takes this program's own, as in Compose."""
    if isinstance(listed, list):
        pairs = (entry.partition("=") for entry in listed)
        listed = {name: value if equals else None for name, equals, value in pairs}
    values = {name: os.getenv(name) if value is None else value for name, value in listed.items()}
    return {name: value for name, value in values.items() if value is not None}
