"""Puts the toolgate binary into the wheel: $TOOLGATE_BINARY, or else one that cargo builds."""

import os
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        source = Path(self.root).parent
        binary = os.environ.get("TOOLGATE_BINARY") or build(source)
        platform = sysconfig.get_platform().replace("-", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
        build_data["shared_scripts"][str(source / binary)] = "toolgate"
        for name in ("LICENSE-APACHE", "LICENSE-MIT"):
            build_data["extra_metadata"][str(source / name)] = name


def build(source: Path) -> Path:
    subprocess.run(["cargo", "build", "--profile=dist", "--locked"], cwd=source, check=True)
    return Path(os.environ.get("CARGO_TARGET_DIR", "target"), "dist/toolgate")
