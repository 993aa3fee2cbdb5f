"""A command's output other than its results: messages on standard error, and the exit code."""

import sys

from ppl_pfn.utils.printable import make_printable
from ppl_pfn.utils.progress import suspend_progress

SUCCESS, FAILURE, BAD_USAGE, UNRELIABLE = 0, 1, 2, 3
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports the two signals


def print_message(*messages: str, kind: str = "") -> None:
    """`kind` is a prefix, such as "note" or "warning"."""
    for message in messages:
        with suspend_progress():
            print(make_printable(f"{kind}: {message}" if kind else message), file=sys.stderr)
