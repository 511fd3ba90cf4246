"""Sandboxes for agents, evaluations and RL. See docs/python.md.

`Sandbox` and `AsyncSandbox` send the requests that `_routes` describes to a `Server`. The modules
`inspect`, `harbor` and `deepagents` adapt them to those frameworks.
"""

from ._async_sandbox import AsyncProcess, AsyncSandbox
from ._errors import CommandFailed, SandboxLost, ToolgateError, UserUnavailable
from ._sandbox import Process, Sandbox
from ._server import Server
from ._types import ExecOptions, Info, Options, Result, SnapshotInfo, Update, Usage

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "CommandFailed",
    "ExecOptions",
    "Info",
    "Options",
    "Process",
    "Result",
    "Sandbox",
    "SandboxLost",
    "Server",
    "SnapshotInfo",
    "ToolgateError",
    "Update",
    "Usage",
    "UserUnavailable",
]
