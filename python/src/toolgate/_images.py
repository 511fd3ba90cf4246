"""Builds a task's image and runs its entrypoint, as the frameworks' own Docker providers do."""

import json
import shutil
import tempfile
import warnings
from pathlib import Path

import anyio

from ._async_sandbox import AsyncSandbox
from ._errors import ToolgateError

_READY = "toolgate: the entrypoint has handed over"
# An entrypoint that is a server never hands over.
_SECONDS_TO_HAND_OVER = 30


async def build(engine: str, dockerfile: Path, context: Path, *, use_cache: bool = True) -> str:
    """Returns the image's id. The build runs in this machine's engine, and not in a sandbox."""
    if engine not in ("docker", "podman"):
        raise ToolgateError(f"{engine} cannot build {dockerfile}; push an image, and name it")
    with tempfile.TemporaryDirectory() as folder:
        id_file = Path(folder, "id")
        command = [engine, "build", f"--iidfile={id_file}", f"--file={dockerfile}"]
        command += [] if use_cache else ["--no-cache"]
        built = await anyio.run_process([*command, context.absolute()], check=False)
        if built.returncode != 0:
            output = (built.stdout + built.stderr).decode(errors="replace")[-4000:]
            raise ToolgateError(f"{engine} could not build {dockerfile}:\n{output}")
        return id_file.read_text().strip()


async def run_entrypoint(sandbox: AsyncSandbox, runtime: str) -> None:
    """Starts the image's ENTRYPOINT with a command that only waits, and returns once that runs."""
    entrypoint = await _entrypoint(runtime)
    if not entrypoint:
        return
    process = await sandbox.start([*entrypoint, "sh", "-c", f"echo {_READY}; exec sleep 86400"])
    output = ""
    with anyio.move_on_after(_SECONDS_TO_HAND_OVER):
        async for part in process.output():
            output += part.stdout + part.stderr
            if part.exit_code:
                raise ToolgateError(
                    f"the ENTRYPOINT exited with {part.exit_code}: {output[-2000:]}"
                )
            if _READY in output:
                return


async def _entrypoint(runtime: str) -> list[str] | None:
    engine, _, image = runtime.partition(":")
    if engine in ("docker", "podman") and shutil.which(engine):
        command = [engine, "image", "inspect", "--format={{json .Config.Entrypoint}}", "--", image]
        found = await anyio.run_process(command, check=False)
        if found.returncode == 0:
            return list(json.loads(found.stdout) or [])
    warnings.warn(f"{runtime} is not on this machine, so its ENTRYPOINT is not run", stacklevel=1)
    return None
