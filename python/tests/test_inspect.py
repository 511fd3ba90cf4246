"""Inspect's own checks of a sandbox provider, and whole evaluations with its mock model."""

import inspect_ai
import pytest
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import SandboxEnvironmentSpec
from inspect_ai.util._sandbox import self_check

from toolgate import Sandbox
from toolgate.inspect import ToolgateConfig, ToolgateSandboxEnvironment

NEED_A_SECOND_USER = ["test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"]


async def run_check(name, config):
    environments = await ToolgateSandboxEnvironment.sample_init("check", config, {})
    try:
        await getattr(self_check, name)(environments["default"])
    finally:
        await ToolgateSandboxEnvironment.sample_cleanup("check", config, environments, False)


@pytest.mark.parametrize("name", self_check.__all__)
async def test_self_check_in_a_container(name, app_image):
    await run_check(name, ToolgateConfig(runtime=f"docker:{app_image}", root=True, workdir="image"))


@pytest.mark.parametrize("name", self_check.__all__)
async def test_self_check_in_the_sandbox(name):
    if name in NEED_A_SECOND_USER:
        # Root gets as far as `adduser`, which then cannot write.
        with pytest.raises(Exception, match="Failed to add user|only a sandbox with root"):
            await run_check(name, None)
    else:
        await run_check(name, None)


def evaluate(tmp_path, sandbox, command):
    """The log of a sample in which the model runs `command`."""
    outputs = [
        ModelOutput.for_tool_call("mockllm/model", "bash", {"command": command}),
        ModelOutput.from_content("mockllm/model", "done"),
    ]
    for output in outputs:
        # Otherwise Inspect downloads a tokenizer to count with.
        output.usage = ModelUsage()
    task = inspect_ai.Task(
        dataset=[
            Sample(input="go", files={"given.txt": "given\n"}, setup="echo set up > made.txt")
        ],
        solver=[use_tools(bash()), generate()],
        sandbox=sandbox,
    )
    model = get_model("mockllm/model", custom_outputs=outputs)
    [log] = inspect_ai.eval(task, model=model, log_dir=str(tmp_path / "logs"), display="none")
    assert Sandbox.find({"inspect": log.eval.task}) == []
    return log


def tool_output(log):
    assert log.status == "success", log.error.traceback
    return log.samples[0].messages[2].text


@pytest.mark.parametrize(
    "sandbox, folder",
    [
        ("toolgate", "/workspace"),
        (SandboxEnvironmentSpec("toolgate", ToolgateConfig(workdir="/app", env={})), "/app"),
    ],
)
def test_an_evaluation_runs(tmp_path, sandbox, folder):
    log = evaluate(tmp_path, sandbox, "pwd; cat given.txt made.txt")
    assert tool_output(log) == f"{folder}\ngiven\nset up\n"


def test_a_compose_file_is_honoured_or_refused(tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM localhost/apt:12\nWORKDIR /built\n")
    compose = tmp_path / "compose.yaml"
    service = "build: ., command: tail -f /dev/null, environment: [A=1], network_mode: none"
    compose.write_text(f"services: {{default: {{{service}}}}}")
    log = evaluate(tmp_path, ("toolgate", str(compose)), "useradd other; echo $? $A $PWD")
    assert tool_output(log) == "0 1 /built\n"
    compose.write_text(f"services: {{default: {{{service}, privileged: true}}}}")
    log = evaluate(tmp_path, ("toolgate", str(compose)), "true")
    assert "cannot honour the Compose setting privileged" in log.error.message
