"""The five operating figures."""

from starlette.responses import Response

from broker.console.searches import PERIODS, period_of
from broker.console.visits import SignedIn
from broker.service import figures
from broker.service.replays import Replays
from broker.service.runtime import Service

REFRESH_SECONDS = 5


class Overview:
    def __init__(self, service: Service) -> None:
        self._replays = Replays(service)

    async def show(self, visit: SignedIn) -> Response:
        period = period_of(visit.query) or "24h"
        since = visit.service.store.clock() - PERIODS[period].ms
        measured = await figures.measure(visit.service, visit.person, since)
        replayed = await self._replays.since(visit.person, since, measured.actions)
        response = await visit.page("overview", figures=measured, replayed=replayed, period=period, periods=PERIODS)
        if not replayed.complete:
            response.headers["refresh"] = str(REFRESH_SECONDS)
        return response
