import argparse
import importlib
import json
from pathlib import Path

from tests.support.environment import forget_outside_servers

names = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py") if "\ndef run(quick" in path.read_text())
parser = argparse.ArgumentParser(prog="python -m benchmarks", description="The last line of output is a JSON object.")
parser.add_argument("name", choices=names)
parser.add_argument("--quick", action="store_true", help="shorter, and so noisier")
parser.add_argument("--json", action="store_true", help="print that line alone")
options = parser.parse_args()

forget_outside_servers()
figures = importlib.import_module(f"benchmarks.{options.name}").run(options.quick)
if not options.json:
    print(json.dumps(figures, indent=2))
print(json.dumps(figures))
