"""Behind one port a scrape reaches any one worker, so that one asks the others and answers for all."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from broker.service.worker import Worker

ANSWER_SECONDS = 5
Read = Callable[[], Awaitable[bytes]]


@asynccontextmanager
async def of_all_workers(worker: Worker | None, own: Read) -> AsyncIterator[Read]:
    """Gives a way to read every worker's metrics, each with the label `worker`."""
    if worker is None:
        yield own
        return

    async def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            writer.write(await own() + b"\0")

    async def gather() -> bytes:
        paths = [Path(worker.sockets, name) for name in sorted(os.listdir(worker.sockets))]
        texts = await asyncio.gather(*map(_ask, paths))
        registry = CollectorRegistry()
        registry.register(_Labelled({path.name: text for path, text in zip(paths, texts, strict=True)}))
        return await asyncio.to_thread(generate_latest, registry)

    with closing(await asyncio.start_unix_server(answer, Path(worker.sockets, str(worker.number)))):
        yield gather


async def _ask(path: Path) -> str:
    """A worker that is being replaced has nothing to say."""
    with suppress(OSError):
        async with asyncio.timeout(ANSWER_SECONDS):
            reader, writer = await asyncio.open_unix_connection(path)
            with closing(writer):
                text, whole, _ = (await reader.read()).rpartition(b"\0")
                return text.decode() if whole else ""
    return ""


class _Labelled(Collector):
    def __init__(self, texts: dict[str, str]) -> None:
        self._texts = texts

    def collect(self) -> Iterable[Metric]:
        merged: dict[str, Metric] = {}
        for worker, text in self._texts.items():
            for family in text_string_to_metric_families(text):
                into = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    into.add_sample(sample.name, sample.labels | {"worker": worker}, sample.value)
        return merged.values()
