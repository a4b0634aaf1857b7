"""The benchmark's peer, as a script of its own: a fork server's process imports its parent's script anew.

For each line of input, it runs `add` in a new process and prints how many seconds that took.
"""

import multiprocessing
import sys
import time

from arithmetic import send_sum


def seconds_for_a_call():
    context = multiprocessing.get_context("forkserver")
    start = time.perf_counter()
    ours, theirs = context.Pipe(duplex=False)
    with ours, theirs:
        process = context.Process(target=send_sum, args=(theirs, 1, 2))
        process.start()
        assert ours.recv() == 3
    process.join()
    process.close()
    return time.perf_counter() - start


if __name__ == "__main__":
    for _ in sys.stdin:
        print(seconds_for_a_call(), flush=True)
