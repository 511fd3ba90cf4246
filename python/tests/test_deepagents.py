"""LangChain's own suite for sandbox backends."""

import subprocess

import pytest
from deepagents.backends.protocol import ExecuteResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox
from langchain_tests.integration_tests import SandboxIntegrationTests

from toolgate import Sandbox
from toolgate.deepagents import ToolgateSandbox

# These test what deepagents' `BaseSandbox` does for every backend, and disagree with it.
FAIL_IN_A_LOCAL_SHELL = [
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
    "test_write_existing_file_fails",
]


class TestToolgateSandbox(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with Sandbox.create() as box:
            yield ToolgateSandbox(box)

    @pytest.fixture(autouse=True)
    def expect_failure(self, request):
        if request.node.name in FAIL_IN_A_LOCAL_SHELL:
            request.applymarker(pytest.mark.xfail(strict=True, raises=AssertionError))


class LocalShell(BaseSandbox):
    id = "local"
    download_files = None

    def execute(self, command, *, timeout=None):
        ended = subprocess.run(["bash", "-c", command], capture_output=True, text=True, check=False)
        return ExecuteResponse(ended.stdout + ended.stderr, ended.returncode)

    def upload_files(self, files):
        for path, content in files:
            subprocess.run(["install", "-Dm644", "/dev/stdin", path], input=content, check=True)
        return [FileUploadResponse(path) for path, _ in files]


@pytest.mark.parametrize("name", FAIL_IN_A_LOCAL_SHELL)
def test_a_local_shell_fails_the_same(name, tmp_path):
    check = getattr(TestToolgateSandbox(), name)
    with pytest.raises(AssertionError):
        check(LocalShell(), str(tmp_path))
