"""What a person waits for at the command line: median milliseconds of a whole process, with no server running.

The small and large policies are those of the `gate` benchmark. The store holds 2,000 records beside the small policy,
and 100,000 beside the large. `policy_diff` is of an edit to the tool that every recorded task calls, so that all are
replayed; `policy_diff_unused` is of an edit to one that none calls.
"""

import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import yaml

from benchmarks import harness
from benchmarks.gate import SIZES, sized_policy

RECORDS = {"small": 2000, "large": 100_000}
COMMANDS = {
    "help": "--help",
    "policy_check": "policy check {policy}",
    "policy_explain": "policy explain --policy {policy} --role employee --chain orchestrator,tickets",
    "policy_diff": "policy diff {policy} {create_ticket}",
    "policy_diff_unused": "policy diff {policy} {search_docs}",
    "token_user": "token user alice --role employee --tenant 42 --dir {dir}",
    "approvals_list": "approvals list --dir {dir}",
    "audit_search": "audit search --user user-7 --dir {dir}",
    "audit_show": "audit show {trace} --dir {dir}",
    "audit_export": "audit export {trace} --dir {dir}",
}


def run(quick: bool) -> dict:
    figures = {}
    for size, shape in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            workspace = harness.make_workspace(Path(folder), sized_policy(*shape))
            trace = harness.fill(workspace, RECORDS["small" if quick else size])[0]
            values = {"policy": workspace.policy_path, "dir": workspace.folder, "trace": trace}
            values |= {tool: _with_edited(workspace.policy_path, tool) for tool in ("create_ticket", "search_docs")}
            figures[size] = {
                name: _median_ms([word.format(**values) for word in line.split()], folder, 1 if quick else 5)
                for name, line in COMMANDS.items()
            }
    return figures


def _with_edited(policy: Path, tool: str) -> Path:
    document, edited = yaml.safe_load(policy.read_bytes()), policy.with_stem(tool)
    document["tools"][tool]["max_calls"] = 7
    edited.write_text(yaml.safe_dump(document))
    return edited


def _median_ms(arguments: list[str], folder: str, repeats: int) -> int:
    def command() -> None:
        subprocess.run([sys.executable, "-m", "broker", *arguments], check=True, cwd=folder, stdout=subprocess.DEVNULL)

    return round(1000 * statistics.median(timeit.repeat(command, number=1, repeat=repeats)))
