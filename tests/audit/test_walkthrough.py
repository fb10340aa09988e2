"""The commands of docs/audit.md, as an auditor would type them."""

import re
import shlex
import subprocess
import sys

from tests.docs.test_manual import blocks, run, save_files

PAGE = "docs/audit.md"


def test_tracing_one_payment(tmp_path):
    save_files(PAGE, tmp_path)
    run(blocks(PAGE, "python")[0], tmp_path)
    answers, trace_id = [], ""
    for line in "".join(blocks(PAGE, "sh")).splitlines():
        command = f"{shlex.quote(sys.executable)} -m {line.replace('TRACE', trace_id)}"
        done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert (done.returncode, done.stderr) == (0, ""), line
        answers.append(re.sub(r"\d{4}-\S+ \S+Z", "TIME", done.stdout))
        trace_id = trace_id or re.search(r"([0-9a-f]{32}) +4 ", done.stdout)[1]
    story = re.sub(r"\d{4}-\S+ \S+Z", "TIME", blocks(PAGE, "text")[0])
    assert answers[1] == story
    assert answers[4].startswith("VERIFIED")
    assert answers[4].endswith(story)
    assert "extends 2 earlier checkpoints" in answers[-1]
