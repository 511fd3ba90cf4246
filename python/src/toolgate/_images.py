"""Builds a task's Dockerfile, for the frameworks whose tasks come with one."""

import tempfile
from pathlib import Path

import anyio

from ._errors import ToolgateError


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
