"""A sandbox backend for deepagents: `create_deep_agent(backend=ToolgateSandbox(box))`."""

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from ._errors import ToolgateError
from ._sandbox import Sandbox

_FILE_ERRORS = {
    "not_found": "file_not_found",
    "permission_denied": "permission_denied",
    "is_a_directory": "is_directory",
    "not_a_directory": "invalid_path",
    "invalid_request": "invalid_path",
}


class ToolgateSandbox(BaseSandbox):
    """`timeout` is in seconds, for a command that names none."""

    def __init__(self, sandbox: Sandbox, *, timeout: int = 1800) -> None:
        self.sandbox = sandbox
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self.sandbox.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        # To deepagents, 0 means no limit.
        seconds = (self._timeout if timeout is None else timeout) or None
        result = self.sandbox.exec(command, timeout_seconds=seconds)
        notes = [f"timed out after {seconds} seconds"] if result.timed_out else []
        output = "\n".join([result.stdout + result.stderr, *notes, *result.notes])
        return ExecuteResponse(output, result.exit_code, result.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self.sandbox.write(_absolute(path), content)
            return FileUploadResponse(path)
        except ToolgateError as error:
            return FileUploadResponse(path, error=_FILE_ERRORS.get(error.kind, str(error)))

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path, self.sandbox.read(_absolute(path)))
        except ToolgateError as error:
            return FileDownloadResponse(path, error=_FILE_ERRORS.get(error.kind, str(error)))


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ToolgateError(f"{path} is not absolute", "invalid_request")
    return path
