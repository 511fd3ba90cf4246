"""Prints the licences of the crates that toolgate is built from."""

import json
import subprocess
from pathlib import Path

PREFACE = """\
toolgate's worker is linked statically with the GNU C Library, which is under
LGPL-2.1-or-later. To link it with another, build toolgate from its source.
toolgate is also built from these crates.
"""
NAMES = ("licen", "copying", "copyright", "notice", "unlicense")


def cargo(*words: str) -> str:
    return subprocess.check_output(["cargo", *words, "--locked"], text=True)


def main() -> None:
    packages = ["--package=toolgate", "--package=toolgate-worker"]
    tree = cargo("tree", *packages, "--edges=normal", "--prefix=none")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = subprocess.check_output(["rustc", "--print=host-tuple"], text=True).strip()
    metadata = cargo("metadata", "--format-version=1", f"--filter-platform={host}")
    print(PREFACE)
    for crate in json.loads(metadata)["packages"]:
        name, version = crate["name"], crate["version"]
        if crate["source"] and (name, f"v{version}") in used:
            print(f"======== {name} {version}: {crate['license']}\n")
            for file in sorted(Path(crate["manifest_path"]).parent.iterdir()):
                if file.is_file() and file.name.lower().startswith(NAMES):
                    print(file.read_text(errors="replace"))


if __name__ == "__main__":
    main()
