"""Best-of-N: tries several fixes side by side, each in a fork, and prints the best one's patch.

    pip install ./python && python examples/best_of_n.py

The fixes are written out here, so that it needs no model. In real use each fork has an agent.
"""

import asyncio
import tempfile
from pathlib import Path

from toolgate import AsyncSandbox

REPOSITORY = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest
from stats import median

class Median(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([9, 1, 2]), 2)

    def test_even(self):
        self.assertEqual(median([9, 1, 2, 4]), 3)
""",
    ".gitignore": "__pycache__\n",
}
FIXES = [
    "ordered[middle - 1]",
    "(ordered[middle] + ordered[middle - 1]) / 2",
    "(ordered[middle] + ordered[~middle]) / 2",
    "sum(ordered) / len(ordered)",
]


async def attempt(parent: AsyncSandbox, fix: str) -> tuple[int, str]:
    """How many tests pass with `fix`, and its patch."""
    async with await parent.fork() as box:
        source = (await box.read("stats.py")).decode()
        await box.write("stats.py", source.replace("ordered[middle]", fix))
        tests = await box.exec(["python3", "-m", "unittest", "-v"], timeout_seconds=60)
        passed = tests.stderr.count("... ok")
        print(f"{passed} of 2 pass with {fix}")
        return passed, await box.diff()


async def main() -> None:
    async with await AsyncSandbox.create() as parent:
        with tempfile.TemporaryDirectory() as folder:
            for name, text in REPOSITORY.items():
                Path(folder, name).write_text(text)
            await parent.seed(folder)
        attempts = await asyncio.gather(*(attempt(parent, fix) for fix in FIXES))
    _, patch = max(attempts)
    print(f"\n{patch}")


if __name__ == "__main__":
    asyncio.run(main())
