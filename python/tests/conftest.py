"""Each run has a home of its own, so that no test reads the user's config or writes their state."""

import os
import shutil
import subprocess
import tempfile

import pytest

import toolgate


def pytest_configure(config):
    home = tempfile.mkdtemp(prefix="toolgate-python-")
    for name in [name for name in os.environ if name.startswith(("TOOLGATE_", "XDG_"))]:
        del os.environ[name]
    os.environ |= {"HOME": home, "HARBOR_TELEMETRY": "0", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))


@pytest.fixture(scope="session", autouse=True)
def shared_server():
    with toolgate.Server.default() as server:
        yield server


@pytest.fixture(scope="session")
def app_image(tmp_path_factory):
    """Debian, whose default user is not root. It needs `.ci/backends up apt`."""
    folder = tmp_path_factory.mktemp("image")
    (folder / "Dockerfile").write_text(
        "FROM localhost/apt:12\nRUN useradd -m app\nUSER app\nWORKDIR /home/app\n"
    )
    subprocess.run(["docker", "build", "-q", "-t", "localhost/app:1", folder], check=True)
    return "localhost/app:1"
