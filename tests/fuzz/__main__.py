"""Fuzz with atheris, one target after another. Each prints its counts as JSON, and saves an input for each fault."""

import argparse
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
import traceback
from pathlib import Path

import atheris

from tests.support.environment import forget_outside_servers

with atheris.instrument_imports(include=["broker"], exclude=["broker.v1"], enable_loader_override=False):
    from tests.fuzz.mutation import MAX_BYTES, Mutator
    from tests.fuzz.targets import TARGETS

MAX_CPU_SECONDS = 2  # for one input
LIMITS = {"max_len": MAX_BYTES, "rss_limit_mb": 2048, "timeout": 60}


class Campaign:
    def __init__(self, name, folder):
        self._name, self._folder = name, folder
        self._target = TARGETS[name](Path(tempfile.mkdtemp(dir=folder)))
        self._mutator = Mutator(self._target.seeds)
        self._counts, self._faults = {"inputs": 0, "accepted": 0, "slowest_seconds": 0}, set()

    def run(self, seconds, seed):
        """Ends the process, since libFuzzer never returns."""
        (corpus := self._folder / self._name).mkdir(exist_ok=True)
        for number, data in enumerate(self._target.seeds):
            (corpus / f"seed-{number}").write_bytes(data)
            self._target.accepts(data)  # so that no import counts against an input's time
        self._stop_at = time.monotonic() + seconds
        flags = LIMITS | {"seed": seed, "len_control": 0, "artifact_prefix": f"{corpus}-", "verbosity": 0}
        arguments = ["fuzz", str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
        atheris.Setup(arguments, self._read, custom_mutator=self._mutate)
        atheris.Fuzz()

    def _mutate(self, data, max_size, seed):
        dice = random.Random(seed)
        if dice.random() < 0.5:  # most of a grown corpus is refused early, and stays so whatever else changes
            data = dice.choice(self._target.seeds)
        return atheris.Mutate(data, max_size) if dice.random() < 0.2 else self._mutator.mutate(data, dice)[:max_size]

    def _read(self, data):
        counts, began = self._counts, time.process_time()
        counts["inputs"] += 1
        try:
            counts["accepted"] += self._target.accepts(data)
            spent = time.process_time() - began
            counts["slowest_seconds"] = max(counts["slowest_seconds"], round(spent, 2))
            assert spent < MAX_CPU_SECONDS, f"it took {spent:.1f} s"
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # a panic in a Rust library is no Exception
            self._keep(data, error)
        if time.monotonic() > self._stop_at:
            self._target.close()
            print(json.dumps({"target": self._name, **counts, "faults": len(self._faults)}), flush=True)
            os._exit(bool(self._faults))

    def _keep(self, data, error):
        place = traceback.extract_tb(error.__traceback__)[-1]
        if (kind := (type(error), place.filename, place.lineno)) not in self._faults:
            self._faults.add(kind)
            (path := self._folder / f"{self._name}-fault-{len(self._faults)}").write_bytes(data)
            print(path, "".join(traceback.format_exception(error, limit=-6)), sep="\n", flush=True)


def fuzz(name, options):
    Campaign(name, options.folder).run(options.seconds, options.seed)


parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("--target", action="append", choices=TARGETS, help="repeatable; by default, all")
parser.add_argument("--seconds", type=int, default=60, help="for each target")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--folder", type=Path, help="for the corpus and the faults; by default a new one")
options = parser.parse_args()
options.folder = options.folder or Path(tempfile.mkdtemp(prefix="broker-fuzz-"))
options.folder.mkdir(exist_ok=True)

forget_outside_servers()
failed = False
for name in options.target or TARGETS:
    process = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, options))
    process.start()
    process.join()
    failed |= bool(process.exitcode)
sys.exit(failed)
