import asyncio

from broker.core.reasons import Reason, Refusal


def test_background_work_that_is_refused_just_as_it_is_cancelled_still_stops(hub):
    """`gather` then raises the refusal, and the cancellation is lost. A broker whose store fails would never exit."""

    async def scenario():
        answer, asked = asyncio.get_running_loop().create_future(), asyncio.Queue()

        async def work():
            if not answer.done():
                asked.put_nowait(asyncio.current_task())
                await asyncio.gather(answer, asyncio.sleep(60))

        hub.engine.service.every(0.01, work)
        ticker = await asked.get()
        await asyncio.sleep(0)
        answer.set_exception(Refusal(Reason.UNAVAILABLE))
        ticker.cancel()
        done, _ = await asyncio.wait([ticker], timeout=5)
        return done

    assert hub.run(scenario())
