"""What waits, what runs next, and what is dropped."""

import concurrent.futures
import threading

import numpy as np
import pytest

import treadle
from support.gate import POISON, SPECS, row
from support.threads import PATIENCE, at_once, wait_until


def test_requests_that_waited_share_one_batch(gated):
    gate = gated(max_batch=16)
    gate.block()
    futures = [gate.model.submit(row(value)) for value in range(1, 9)]
    gate.open()
    assert [future.result()["y"][0] for future in futures] == list(range(2, 18, 2))
    assert gate.batches == [[0], list(range(1, 9))]


def test_only_the_request_that_makes_its_batch_fail_fails(gated):
    gate = gated()
    gate.block()
    before, poisoned, after = (gate.model.submit(row(value)) for value in (1, POISON, 3))
    gate.open()
    assert (before.result()["y"], after.result()["y"]) == (2, 6)
    with pytest.raises(treadle.ModelError, match="ValueError: poisoned"):
        poisoned.result()
    assert [1, POISON, 3] in gate.batches


def test_a_higher_priority_runs_sooner(gated):
    gate = gated(batch=False)
    gate.block()
    futures = [gate.model.submit(row(value), priority=priority) for value, priority in [(1, -1), (2, 0), (3, 5)]]
    gate.open()
    concurrent.futures.wait(futures)
    assert gate.rows_run() == [0, 3, 2, 1]


def test_a_full_queue_refuses_a_caller_who_will_not_wait(gated):
    gate = gated(max_queue=2)
    gate.block()
    queued = gate.model.submit(row(1))
    for call in (gate.model, gate.model.submit):
        with pytest.raises(treadle.Overloaded, match="full queue, of 2 requests"):
            call(row(2), wait=False)
    queued.cancel()
    accepted = gate.model.submit(row(3), wait=False)
    gate.open()
    assert accepted.result()["y"] == 6


def test_a_full_queue_makes_other_callers_wait(gated):
    gate = gated(max_queue=1)
    gate.block()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(gate.model, row(value)) for value in range(4)]
        assert not concurrent.futures.wait(callers, timeout=0.1).done
        assert gate.model.stats()["pending"] == 1
        gate.open()
        assert [caller.result(PATIENCE)["y"] for caller in callers] == [0, 2, 4, 6]


def test_far_more_callers_than_places_are_all_served(gated):
    model = gated(max_queue=2).model
    assert at_once(32, lambda value: sum(model(row(value))["y"][0] for _ in range(10))) == list(range(0, 640, 20))


@pytest.mark.parametrize("max_queue", [1, None], ids=["waiting for room", "queued"])
def test_a_call_past_its_timeout_raises_and_never_runs(gated, max_queue):
    gate = gated(max_queue=max_queue)
    gate.block()
    with pytest.raises(treadle.DeadlineExceeded):
        gate.model(row(1), timeout=0.02)
    gate.open()
    assert gate.model(row(2), timeout=PATIENCE)["y"] == 4
    assert gate.rows_run() == [0, 2]


def test_a_future_past_its_timeout_ends_while_the_model_is_still_busy(gated):
    gate = gated()
    running = gate.block()
    assert isinstance(gate.model.submit(row(1), timeout=0.02).exception(PATIENCE), treadle.DeadlineExceeded)
    assert not running.done()


def test_odd_timeouts_mean_what_they_say(gated):
    model = gated().model
    assert model(row(1), timeout=float("inf"))["y"] == 2
    with pytest.raises(treadle.DeadlineExceeded):
        model(row(1), timeout=-1)
    with pytest.raises(treadle.InvalidInput, match="not a number"):
        model(row(1), timeout=float("nan"))


def test_closing_finishes_what_was_accepted_and_refuses_the_rest(gated):
    gate = gated(max_queue=2)
    accepted = [gate.block(), gate.model.submit(row(1))]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        waiting_for_room, closing = pool.submit(gate.model, row(2)), pool.submit(gate.model.close)
        wait_until(lambda: not gate.model.healthy)
        assert isinstance(waiting_for_room.exception(PATIENCE), treadle.Closed)
        assert not closing.done()
        gate.open()
    assert [future.result()["y"] for future in accepted] == [0, 2]


def test_a_split_request_that_will_not_wait_takes_one_place():
    opened = threading.Event()

    def held(x):
        assert (x != np.float32(1e30)).all() or opened.wait(PATIENCE)
        return 2 * x

    shapes = {"x": ((1,), (4,))}
    with treadle.from_function(held, inputs=SPECS, outputs=SPECS, shapes=shapes, max_queue=2) as model:
        future = model.submit(np.full(40, 1e30, np.float32), wait=False)
        opened.set()
        assert future.result()[0].tolist() == [np.float32(2e30)] * 40


def test_an_interrupt_inside_a_with_block_drops_what_is_queued(gated):
    gate = gated()
    running, queued = gate.block(), gate.model.submit(row(1))
    queued.add_done_callback(lambda _: gate.open())
    with pytest.raises(KeyboardInterrupt), gate.model:
        raise KeyboardInterrupt
    assert running.result()[0] == [0]
    assert isinstance(queued.exception(), treadle.Closed)


@pytest.mark.parametrize("option", [{"priority": 1.5}, {"timeout": "1"}, {"wait": "no"}])
def test_a_call_option_of_the_wrong_type_is_named(gated, option):
    with pytest.raises(treadle.InvalidInput, match=next(iter(option))):
        gated().model(row(1), **option)
