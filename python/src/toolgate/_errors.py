"""The exceptions. An error about a file is also the built-in exception that `open` would raise."""

from typing import Any


class ToolgateError(Exception):
    """`kind` is the server's `error.kind`, or one that docs/python.md lists."""

    def __init__(self, message: str, kind: str = "failed") -> None:
        super().__init__(message)
        self.kind = kind
        # Where the error is an OSError too, this is what its handlers show.
        self.strerror: str | None = message


class SandboxLost(ToolgateError):
    """The sandbox has expired, was deleted, or has lost its container or pod."""


class UserUnavailable(ToolgateError):
    """The image has no such user, or the sandbox cannot change users."""


class CommandFailed(ToolgateError):
    """Raised by `Result.check`."""


class NotFound(ToolgateError, FileNotFoundError):
    pass


class IsADirectory(ToolgateError, IsADirectoryError):
    pass


class NotADirectory(ToolgateError, NotADirectoryError):
    pass


class PermissionDenied(ToolgateError, PermissionError):
    pass


_CLASSES: dict[str, type[ToolgateError]] = {
    "expired": SandboxLost,
    "sandbox_lost": SandboxLost,
    "sandbox_not_found": SandboxLost,
    "unknown_user": UserUnavailable,
    "unsupported_user": UserUnavailable,
    "not_found": NotFound,
    "is_a_directory": IsADirectory,
    "not_a_directory": NotADirectory,
    "permission_denied": PermissionDenied,
}


def from_json(error: dict[str, Any]) -> ToolgateError:
    kind = error.get("kind", "failed")
    return _CLASSES.get(kind, ToolgateError)(error["message"], kind)
