"""Prints the licences of the crates that toolgate is built from."""

import json
import subprocess
from pathlib import Path

PREFACE = """\
toolgate is linked statically with the GNU C Library, which is under
LGPL-2.1-or-later. To link it with another, build toolgate from its source.
toolgate is also built from these crates.
"""
NAMES = ("licen", "copying", "copyright", "notice", "unlicense")


def cargo(*words: str) -> str:
    return subprocess.check_output(["cargo", *words, "--locked"], text=True)


def licence_texts(crate: dict[str, str]) -> list[str]:
    files = sorted(Path(crate["manifest_path"]).parent.iterdir())
    files = [file for file in files if file.is_file() and file.name.lower().startswith(NAMES)]
    if not files and crate["license"] == "MIT OR Apache-2.0":
        # It ships neither text, and Apache's is the same for everybody.
        files = [Path(__file__).parent.parent / "LICENSE-APACHE"]
    if not files:
        raise SystemExit(f"{crate['name']} has no licence text")
    return [file.read_text(errors="replace") for file in files]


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
            print(*licence_texts(crate), sep="\n")


if __name__ == "__main__":
    main()
