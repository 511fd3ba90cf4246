"""Puts the toolgate binary into the wheel: $TOOLGATE_BINARY, or else one that cargo builds."""

import os
import platform
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root).parent
        binary = os.environ.get("TOOLGATE_BINARY") or build(source)
        build_data.update(pure_python=False, tag=f"py3-none-{platform_tag(source / binary)}")
        build_data["shared_scripts"][str(source / binary)] = "toolgate"
        for name in ("LICENSE-APACHE", "LICENSE-MIT"):
            build_data["extra_metadata"][str(source / name)] = name
        if notices := os.environ.get("TOOLGATE_NOTICES"):
            build_data["extra_metadata"][notices] = Path(notices).name


def platform_tag(binary: Path) -> str:
    """A static binary runs with any C library. Any other names its loader in its first page."""
    machine = platform.machine()
    with binary.open("rb") as file:
        is_static = b"/ld-" not in file.read(4096)
    return f"manylinux_2_17_{machine}.musllinux_1_1_{machine}" if is_static else f"linux_{machine}"


def build(source: Path) -> Path:
    subprocess.run(["cargo", "build", "--profile=dist", "--locked"], cwd=source, check=True)
    return Path(os.environ.get("CARGO_TARGET_DIR", "target"), "dist/toolgate")
