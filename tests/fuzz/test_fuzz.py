"""The fuzz targets without atheris: up to a few hundred seeded mutations each. `python -m tests.fuzz` goes deeper."""

import json
import random
from collections import Counter

import pytest

from tests.fuzz.mutation import Mutator
from tests.fuzz.target import Target
from tests.fuzz.targets import TARGETS

ROUNDS = {"policies": 150, "evidence": 60, "signed-evidence": 60, "http-requests": 100, "cards": 200}
ROUNDS |= {"mcp-requests": 150, "mcp-answers": 20, "mcp-definitions": 60}


def fuzz(target, rounds):
    dice, mutator, accepted = random.Random(1), Mutator(target.seeds), Counter()
    for _ in range(rounds):
        data = mutator.mutate(dice.choice(target.seeds), dice)
        try:
            accepted[target.accepts(data)] += 1
        except Exception as error:
            error.add_note(f"The input began {data[:2000]!r}")
            raise
    return accepted


@pytest.mark.parametrize("name", TARGETS)
def test_only_the_documented_error_comes_out(name, tmp_path):
    with TARGETS[name](tmp_path) as target:
        assert [number for number, seed in enumerate(target.seeds) if not target.accepts(seed)] == []
        accepted = fuzz(target, ROUNDS.get(name, 600))
    assert accepted[False]
    assert accepted[True] or name == "evidence"


def test_a_careless_parser_is_found_out(tmp_path):
    class Careless(Target):
        seeds, errors = [b'{"skills": [{"id": "search"}]}'], (ValueError, LookupError, RecursionError)

        def read(self, data):
            return [skill["id"].lower() for skill in json.loads(data)["skills"]]

    with pytest.raises((TypeError, AttributeError)):
        fuzz(Careless(tmp_path), 100)
