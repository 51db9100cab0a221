"""The program of a `ChildExecutor`'s process. Its arguments are the search's import path.

It reads a way to make a runner and then jobs, and answers with the hardware and then trials.
"""

import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import BinaryIO


def _listen(requests: BinaryIO, messages: SimpleQueue[bytes]) -> None:
    """The input ends when the search does, however that ends, and this process must not outlive it."""
    try:
        while True:
            messages.put(pickle.load(requests))
    finally:
        os._exit(0)


def _serve() -> None:
    sys.path[:], sys.argv[1:] = sys.argv[1:], []
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # the user's code may print
    messages = SimpleQueue[bytes]()
    threading.Thread(target=_listen, args=(requests, messages), daemon=True).start()

    def answer(value: object) -> None:
        pickle.dump(value, answers)
        answers.flush()

    try:
        runner = pickle.loads(messages.get())()
    except Exception as error:
        return answer(str(error) or repr(error))
    answer(runner.hardware)
    while True:
        answer(runner.run(pickle.loads(messages.get())))


if __name__ == "__main__":
    _serve()
