"""What a verification found, in words for somebody who was not there."""

from typing import Literal

import msgspec


class Report(msgspec.Struct):
    verdict: Literal["verified", "incomplete", "failed"]
    problems: list[str] = []
    proved: list[str] = []
    not_proved: list[str] = []
    records: int = 0  # that were checked, unless it failed
    warnings: list[str] = []  # to be read whatever the verdict


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
