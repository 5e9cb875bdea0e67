"""The exception for errors that the user can fix."""


class InputError(ValueError):
    """Invalid input. The message names the file or option, the cause and the fix; the CLI exits with 2."""
