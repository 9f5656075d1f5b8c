"""`submit` gives a standard future that can also be awaited."""

import asyncio
import concurrent.futures
import gc
import os
import queue
import threading

import pytest

import treadle
from support.gate import POISON, row
from support.nets import AFFINE
from support.processes import check_script
from support.threads import PATIENCE, at_once, wait_until


def from_callback(gate, body):
    """Runs `body(future)` as the callback of a future that is still pending, and returns what it returns."""
    outcome = queue.Queue()
    gate.block().add_done_callback(lambda future: outcome.put(body(future)))
    gate.open()
    return outcome.get(timeout=PATIENCE)


def test_many_awaited_requests_each_get_their_own_answer(affine):
    requests = [AFFINE.request(seed) for seed in range(100)]

    async def gather():
        return await asyncio.gather(*map(affine.submit, requests))

    for outputs, request in zip(asyncio.run(gather()), requests, strict=True):
        AFFINE.check(outputs, request)


def test_the_standard_librarys_waits_work(gated):
    gate = gated()
    futures = [gate.block(), *(gate.model.submit(row(value)) for value in (1, POISON, 3))]
    assert concurrent.futures.wait(futures, timeout=0.01).not_done == set(futures)
    with pytest.raises(concurrent.futures.TimeoutError):
        futures[1].result(timeout=0.01)
    assert futures[3].cancel()
    assert concurrent.futures.wait(futures, PATIENCE, concurrent.futures.FIRST_COMPLETED).done == {futures[3]}
    gate.open()
    assert set(concurrent.futures.as_completed(futures, PATIENCE)) == set(futures)
    assert futures[1].result()["y"] == 2
    assert isinstance(futures[2].exception(), treadle.ModelError)


def test_only_a_request_that_has_not_started_can_be_cancelled(gated):
    gate = gated()
    running, queued = gate.block(), gate.model.submit(row(1))
    assert (running.running(), queued.running()) == (True, False)
    assert (running.cancel(), queued.cancel(), queued.cancel()) == (False, True, True)
    gate.open()
    assert running.result()["y"] == 0
    assert (running.running(), running.cancel()) == (False, False)
    with pytest.raises(concurrent.futures.CancelledError):
        queued.result()
    gate.model.close()
    assert gate.rows_run() == [0]


def test_threads_that_cancel_one_future_together_all_succeed(gated):
    gate = gated()
    gate.block()
    futures = [gate.model.submit(row(1)) for _ in range(2000)]
    assert at_once(4, lambda _: sum(future.cancel() for future in futures)) == [2000] * 4


def test_giving_up_an_await_cancels_its_request(gated):
    gate = gated()
    gate.block()
    future = gate.model.submit(row(1))

    async def impatient():
        await asyncio.wait_for(future, 0.01)

    with pytest.raises(asyncio.TimeoutError):
        asyncio.run(impatient())
    assert future.cancelled()


def test_awaiting_raises_the_requests_error_and_wrap_future_works(gated):
    model = gated().model

    async def use():
        with pytest.raises(treadle.ModelError, match="poisoned"):
            await model.submit(row(POISON))
        return await asyncio.wrap_future(model.submit(row(2)))

    assert asyncio.run(use())["y"] == 4


def test_a_callback_may_call_the_model(gated):
    gate = gated()
    assert from_callback(gate, lambda _: gate.model(row(2))["y"]) == 4


def test_a_callback_may_wait_for_another_future(gated):
    gate = gated()
    assert from_callback(gate, lambda _: gate.model.submit(row(2)).result(PATIENCE)["y"]) == 4


def test_a_callback_may_close_the_model(gated):
    gate = gated()
    assert from_callback(gate, lambda future: gate.model.close() or future.result()["y"]) == 0
    assert not gate.model.healthy


def test_a_callback_that_raises_is_logged_and_stops_no_other(gated, caplog):
    gate = gated()
    gate.block().add_done_callback(lambda _: 1 / 0)
    gate.open()
    assert from_callback(gate, lambda _: "called") == "called"
    assert "ZeroDivisionError" in caplog.text


def test_a_callback_that_raises_cancelled_error_stops_no_other(gated):
    def raise_cancelled(_):
        raise asyncio.CancelledError

    gate = gated()
    gate.block().add_done_callback(raise_cancelled)
    gate.open()
    assert from_callback(gate, lambda _: "called") == "called"


def test_a_slow_callback_holds_up_no_result(gated):
    gate, release = gated(), threading.Event()
    gate.block().add_done_callback(lambda _: release.wait(PATIENCE))
    gate.open()
    try:
        assert gate.model.submit(row(1)).result(PATIENCE / 2)["y"] == 2
    finally:
        release.set()


def test_every_callback_runs_exactly_once_though_its_future_is_dropped(gated):
    model, seen = gated().model, []
    for value in range(500):
        model.submit(row(value)).add_done_callback(lambda future: seen.append(future.result()["y"][0] / 2))
    wait_until(lambda: len(seen) >= 500)
    assert sorted(seen) == list(range(500))


def test_a_future_that_the_user_settles_does_not_stop_the_others(gated):
    gate = gated()
    gate.block().set_exception(RuntimeError("given up"))
    gate.open()
    assert gate.model.submit(row(2)).result(PATIENCE)[0] == [4]


def test_every_way_of_waiting_gives_the_same_result_in_any_order(gated):
    model = gated().model

    async def awaited(future):
        return await future

    ways = [
        lambda future: future.result(PATIENCE),
        lambda future: asyncio.run(awaited(future)),
        lambda future: next(concurrent.futures.as_completed([future], PATIENCE)).result(0),
        lambda future: future.exception(PATIENCE) or future.result(0),
    ]
    for value in range(40):
        future = model.submit(row(value))
        first, *others = at_once(4, lambda thread, future=future, value=value: ways[(thread + value) % 4](future))
        assert first["y"] == 2 * value
        assert all(other is first for other in others)
        assert concurrent.futures.wait([future], 0).done == {future}


def test_a_result_that_is_late_can_be_waited_for_again(gated):
    gate = gated()
    future = gate.block()
    for timeout in (0, -1, 0.01):
        with pytest.raises(concurrent.futures.TimeoutError):
            future.result(timeout)
    assert not future.done()
    gate.open()
    assert future.result()["y"] == 0
    assert (future.done(), future.cancelled(), future.exception()) == (True, False, None)


def test_an_event_loop_may_close_before_its_request_ends_and_leaves_no_descriptor(gated):
    gate = gated()
    running = gate.block()

    async def impatient():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(running, 0.001)

    async def patient():
        return await gate.model.submit(row(1))

    asyncio.run(impatient())
    gate.open()
    assert running.result(PATIENCE)["y"] == 0
    before = len(os.listdir("/proc/self/fd"))
    assert [asyncio.run(patient())["y"] for _ in range(50)] == [2] * 50
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) < before + 10


def test_adding_a_callback_waits_while_the_waiting_ones_hold_too_many_bytes(gated, monkeypatch):
    monkeypatch.setattr(treadle._futures, "MOST_WAITING_BYTES", 0)
    gate, later, release = gated(), gated(), threading.Event()
    futures = [gate.block(), gate.model.submit(row(1))]
    for future in futures:
        future.add_done_callback(lambda _: release.wait(PATIENCE))
    gate.open()
    wait_until(lambda: all(future.done() for future in futures) and treadle._futures._threads._callbacks.qsize() == 1)
    adder = threading.Thread(target=later.block().add_done_callback, args=(id,))
    adder.start()
    adder.join(0.05)
    was_waiting = adder.is_alive()
    release.set()
    adder.join(PATIENCE)
    assert (was_waiting, adder.is_alive()) == (True, False)


def test_a_loop_that_exits_just_as_a_request_ends_does_not_hang():
    check_script(
        """
        import asyncio, select, sys
        from support.gate import Gate, row

        async def main():
            gate = Gate()
            waiting = asyncio.ensure_future(gate.block())
            await asyncio.sleep(0)
            gate.open()
            select.select([treadle._futures._Waiters.of(asyncio.get_running_loop())._inbox], [], [])
            await asyncio.sleep(0)
            sys.exit(3)

        asyncio.run(main())
        """,
        status=3,
    )
