"""Evidence that a release exported. The files in released/ never change: nobody has their private key."""

from pathlib import Path

from broker.audit.evidence import examine
from broker.audit.notes import parse_keys
from broker.audit.replay import replay

FOLDER = Path(__file__).with_name("released")


def test_evidence_of_the_first_release_verifies_and_names_each_query_that_is_now_treated_differently():
    """Its policy has `*.{pem,key}`, which then meant just those letters, and its last call reads site.pem."""
    keys = parse_keys((FOLDER / "evidence-1.pub").read_text())
    report, trace = examine((FOLDER / "evidence-1.json").read_bytes(), keys)
    assert (report.verdict, report.problems) == ("verified", [])
    assert "under the policy aa08931b843afacebe208a8275a45b09," in report.proved[1]
    assert "apart from what is listed as not replayed (9 calls" in report.proved[3]
    left_out = [(each.seq, each.problem.split(":")[0]) for each in replay(trace).not_replayable]
    assert left_out == [
        (3, "the query of postgres"),  # NOT unknown
        (5, "the query of postgres"),  # the columns of * by position
        (7, "the query of postgres"),  # ::interval minute
        (9, "the query of bigquery"),  # a column named current_datetime
        (11, "the query of bigquery"),  # a column named like its table
        (13, "the arguments of keyed"),
        (13, "the query of keyed"),  # beside a redaction
        (17, "the query of reviewed"),  # an approver's edit
    ]
    [warning] = report.warnings
    assert warning.startswith("A query read every column of shop.notes") and warning.endswith("(record 11).")


def test_evidence_of_the_second_release_verifies():
    """Of its two queries on PostgreSQL, the second reads a column that is named like its table."""
    keys = parse_keys((FOLDER / "evidence-2.pub").read_text())
    report, trace = examine((FOLDER / "evidence-2.json").read_bytes(), keys)
    assert (report.verdict, report.problems) == ("verified", [])
    assert [each.seq for each in replay(trace).not_replayable] == [3]
    [warning] = report.warnings
    assert "shop.city, hidden ones included, if that table had no such column" in warning
