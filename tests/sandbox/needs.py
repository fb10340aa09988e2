"""Programs that a developer's machine may lack. CI installs them, so there a missing one is a failure."""

import os
import shutil

import pytest

from broker.sandbox import isolation_fault


def lacking(why):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def need(program):
    if not shutil.which(program):
        lacking(f"{program} is not installed")


def need_sandbox():
    need("bwrap")
    assert isolation_fault() is None
