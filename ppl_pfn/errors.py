"""Every error that a user can cause, under one root."""


class PplPfnError(Exception):
    """A mistake in a program, a file or an option. The message is complete, and fit to show as it is."""


class ProgramError(PplPfnError):
    """The program is invalid, or asks for something that cannot be inferred."""


class NoReferenceError(ProgramError):
    """NUTS cannot sample this program's posterior."""


class DataError(PplPfnError, ValueError):
    """The data cannot be read, or do not fit the program."""


class OptionError(PplPfnError, ValueError):
    """An argument of a command or a function is invalid."""


class LimitError(PplPfnError):
    """The input is past a stated limit."""


class WeightsError(PplPfnError):
    """A file of weights is damaged, or was trained for another trace."""


class FitFileError(PplPfnError):
    """A saved fit cannot be read, is damaged, or has a later format version."""


class MissingExtraError(PplPfnError, ImportError):
    """A feature needs an optional dependency."""


class UnreliableWarning(UserWarning):
    """A result failed its diagnostics."""
