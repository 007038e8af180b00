"""The exceptions, which carry the library's messages."""


class Error(Exception):
    """Anything that cria could not do."""


class InvalidError(Error, ValueError):
    """An argument is wrong, cannot be honoured, or is past a limit."""


class ContextFullError(InvalidError):
    """The prompt does not fit the context."""


class NotFoundError(Error, FileNotFoundError):
    """A file or a repository does not exist."""
