import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Literal
lazy from uuid import UUID

import pytest
from pydantic import BaseModel, Field

from broker import gated
from tests.support.fleet import refused

if TYPE_CHECKING:
    from fractions import Fraction

UNSET = sentinel("UNSET")


class Filter(BaseModel):
    since: date
    limit: int = Field(10, le=50)


@gated
def create_ticket(title: str, reporter: str, queue: Literal["it", "payroll"] = "payroll"):
    return [title, queue, reporter]


@gated
def read_contact(where: Filter, note: str | None = None, page: int = Field(1, ge=1)):
    return where, note, page


@gated("issue_refund")
async def refund(amount_usd: Decimal):
    return str(amount_usd)


@pytest.fixture
def gate(hub):
    return hub.child(hub.start(), "tickets")[1]


def test_it_refuses_outside_a_gate_and_leaving_does_not_finish(gate):
    for _ in range(2):
        with refused("no_gate"):
            create_ticket("Broken chair")
        with gate:
            assert create_ticket("Broken chair") == ["Broken chair", "payroll", "alice"]


def test_defaults_are_checked_and_injected_arguments_are_not_the_callers(hub):
    with hub.child(hub.start(["employee"]), "tickets")[1]:
        with refused("argument_not_allowed"):
            create_ticket("Broken chair")  # an employee may not use the default queue
        with refused("argument_not_allowed"):
            create_ticket("Broken chair", "bob", "it")
        assert create_ticket(queue="it", title="Broken chair")[2] == "alice"


def test_hints_validate_and_convert(hub, gate):
    with gate:
        expected = Filter(since=date(2027, 1, 1))
        assert read_contact({"since": "2027-01-01"}) == read_contact(expected) == (expected, None, 1)
        bad = [
            ({"since": "soon"},),
            ({"since": "2027-01-01", "limit": 99},),
            (expected, 5),
            (expected, "", 0),
            (expected, "", True),
            (expected, "", "2"),
            (),
            (1, 2, 3, 4),
        ]
        for arguments in bad:
            with refused("invalid_arguments"):
                read_contact(*arguments)
        with refused("invalid_arguments"):
            read_contact(expected, invented=1)
    assert len(hub.records(gate.trace_id, "refused")) == len(bad) + 1


async def test_async_tools_and_decimals(gate):
    with gate:
        assert await refund(Decimal("9.99")) == "9.99"
        with refused("argument_not_allowed"):
            await refund(Decimal("30.01"))


def test_an_edit_that_does_not_suit_the_function_does_not_run(hub, gate):
    @gated
    def issue_refund(amount_usd: int):
        pytest.fail("it ran")

    with gate:
        with refused("approval_required") as pending:
            issue_refund(25)
        hub.manager.edit(pending.value.approval_id, {"amount_usd": 21.5})
        with refused("invalid_arguments"):
            issue_refund(25)
    assert hub.records(gate.trace_id)[-1].facts["outcome"] == "failed"


def test_methods(gate):
    class Directory:
        @gated
        def read_contact(self, name, **more):
            return [self, name, more]

    directory = Directory()
    with gate:
        assert directory.read_contact("Ann", team="it") == [directory, "Ann", {"team": "it"}]


async def test_users_never_mix_across_threads_or_tasks(hub):
    gates = {name: hub.child(hub.start(user=name), "tickets")[1] for name in ("ann", "bob", "cy")}

    def in_thread(name):
        with gates[name]:
            return create_ticket("From a thread")[2]

    async def in_task(name):
        with gates[name].aio:
            await asyncio.sleep(0)
            return (await asyncio.to_thread(create_ticket, "From a task"))[2]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(in_thread, gates)) == await asyncio.gather(*map(in_task, gates)) == list(gates)


def test_an_async_function_is_not_admitted_by_a_blocking_gate(gate):
    async def tool(amount_usd):
        pytest.fail("it ran")

    with pytest.raises(TypeError):
        gate.call("issue_refund", {"amount_usd": 1}, tool)
    assert gate.call("issue_refund", {"amount_usd": 1}, lambda amount_usd: "paid") == "paid"


def test_only_the_hints_of_arguments_need_to_exist(gate):
    @gated("read_contact")
    def find[N: int](who: UUID, page: N, note: str | UNSET = UNSET) -> Fraction:
        return who.int, page, note is UNSET

    @gated("read_contact")
    def share(part: list[Fraction]):
        raise AssertionError("it ran unchecked")

    with gate:
        assert find("0" * 32, 1) == (0, 1, True)
        assert find("0" * 32, 2, "hello") == (0, 2, False)
        with refused("invalid_arguments"):
            find("0" * 32, "one")
        with pytest.raises(TypeError, match=r"hint of part .* 'Fraction' is not defined"):
            share([1])
