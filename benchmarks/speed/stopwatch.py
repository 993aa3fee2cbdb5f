"""`stopwatch.py SECONDS COMMAND...` prints the command's wall and CPU time, peak memory and exit code.

It stops the command at the limit. It is a small process of its own, as a child's peak memory starts from its parent's.
"""

import os
import resource
import signal
import sys
import time


def get_megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(limit: str, *command: str) -> None:
    discard_output = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    start = time.perf_counter()
    child = os.posix_spawn(command[0], command, os.environ, file_actions=discard_output, setsigdef=[signal.SIGINT])
    # An interrupt lets the command end its own workers.
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGINT))
    signal.alarm(int(limit))
    _, status, usage = os.wait4(child, 0)
    signal.alarm(0)
    print(
        time.perf_counter() - start,
        usage.ru_utime + usage.ru_stime,
        get_megabytes(usage),
        os.waitstatus_to_exitcode(status),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
