"""A long run under faults. Its last line is its counts, as JSON. Exits with 1 on a violation or a shortfall."""

import argparse
import json
import logging
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.faults import checker, trial
from tests.faults.cluster import Cluster
from tests.support.environment import forget_outside_servers

parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
parser.add_argument("store", choices=["postgres", "sqlite"])
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--operations", type=int, default=100_000)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--clients", type=int, default=48)
parser.add_argument("--seconds", type=float, default=1800, help="when clients and faults stop, whatever they reached")
options = vars(parser.parse_args())

forget_outside_servers()
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # or a child would read our connections between its fork and its exec
logging.getLogger("broker.gate").setLevel(logging.ERROR)  # it warns of each report that gets no answer
folder, began = Path(tempfile.mkdtemp(prefix="broker-faults-")), time.monotonic()
with Cluster(folder, options.pop("store")) as cluster:
    outcome = trial.run(cluster, **options)
violations, counts = checker.violations(outcome), trial.counts(outcome)
if violations:
    (folder / "records.jsonl").write_text("".join(json.dumps(record) + "\n" for record in outcome.records))
    (folder / "brokers.log").write_text("".join(outcome.broker_log))
    print(*violations[:100], f"The records and the brokers' logs are in {folder}", sep="\n")
else:
    shutil.rmtree(folder)
print(json.dumps({"violations": len(violations), "seconds": round(time.monotonic() - began)} | counts))
sys.exit(bool(violations) or any(counts[name] < options[name] for name in ("operations", "faults")))
