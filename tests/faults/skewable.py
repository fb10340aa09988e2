"""`python -m tests.faults.skewable FILE ARGUMENTS...` is `broker ARGUMENTS...`, with a wall clock of its own.

FILE holds the clock's offset in seconds, as a double. It is mapped, so a change acts at once.
"""

import mmap
import runpy
import sys
import time
from datetime import datetime

import jwt.api_jwt


class Skewed(datetime):
    @classmethod
    def now(cls, tz=None):
        return datetime.fromtimestamp(time.time(), tz)


if __name__ == "__main__":
    with open(sys.argv.pop(1), "rb") as file:
        offset = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).cast("d")
    true_time_ns = time.time_ns
    time.time_ns = lambda: true_time_ns() + int(offset[0] * 1e9)
    time.time = lambda: time.time_ns() / 1e9
    jwt.api_jwt.datetime = Skewed
    runpy.run_module("broker", run_name="__main__")
