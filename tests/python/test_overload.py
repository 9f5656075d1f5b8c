"""Ten times what the queue holds, through each interface, under a cap on memory that the whole flood would break.

The model is stuck meanwhile, so a refusal that returns has not waited for it.
"""

import textwrap

import pytest

from support.processes import check_script

MODEL = """
    import os, time
    import treadle

    def answer(bulk, tag, state):
        while os.path.exists({stuck!r}):
            time.sleep(0.001)
        return tag + state, state

    one = ("float32", (1,))
    model = treadle.from_function(
        answer,
        inputs=dict(bulk=("uint8", (2 << 20,)), tag=one, state=one),
        outputs=dict(y=one, stateN=one),
        batch=False,
        max_queue=16,
    )
"""
FLOODS = """
    import asyncio, contextlib, itertools, pathlib, resource, runpy

    PLACES, FLOOD, MOST_GROWTH = 16, 160, 128 << 20
    if isolated:
        model = treadle.load(source, isolated=True, allow_host_code=True, max_queue=PLACES)
    else:
        model = runpy.run_path(source)["model"]
    bulk = np.ones(2 << 20, np.uint8)

    @contextlib.contextmanager
    def stuck():
        pathlib.Path(stuck_file).touch()
        try:
            yield
        finally:
            os.remove(stuck_file)

    def offer(submit):
        admitted = {}
        for tag in range(FLOOD):
            with contextlib.suppress(treadle.Overloaded):
                admitted[tag] = submit(tag)
        assert len(admitted) == PLACES, len(admitted)
        return admitted

    def check(admitted):
        assert [future.result()[0][0] for future in admitted.values()] == list(admitted)

    def by_submit():
        with stuck():
            admitted = offer(lambda tag: model.submit(bulk, [tag], [0], wait=False))
        check(admitted)

    def by_sequence():
        with model.sequence({"state": "stateN"}) as steps:
            with stuck():
                admitted = offer(lambda tag: steps.submit(bulk, [tag], wait=False))
            check(admitted)

    def by_asyncio():
        async def ask(tag):
            return (await model.submit(bulk, [tag], [0], wait=False))[0][0]

        async def flood():
            with stuck():
                tasks = [asyncio.create_task(ask(tag)) for tag in range(FLOOD)]
                await asyncio.wait(tasks[PLACES:])
            return await asyncio.gather(*tasks, return_exceptions=True)

        outcomes = asyncio.run(flood())
        assert outcomes[:PLACES] == list(range(PLACES))
        assert all(isinstance(outcome, treadle.Overloaded) for outcome in outcomes[PLACES:])

    def by_threads(wait):
        answered, refused = [], []

        def ask(tag):
            try:
                answered.append(model(bulk, [tag], [0], wait=wait)[0][0] == tag)
            except treadle.Overloaded:
                refused.append(tag)

        threads = [threading.Thread(target=ask, args=[tag]) for tag in range(FLOOD)]
        with stuck():
            for thread in threads:
                thread.start()
            wait_until(lambda: wait or len(refused) == FLOOD - PLACES)
        for thread in threads:
            thread.join()
        assert answered == [True] * (FLOOD if wait else PLACES)

    def by_map():
        endless = ((bulk, [tag], [0]) for tag in itertools.count())
        assert [out[0][0] for out in itertools.islice(model.map(endless), FLOOD)] == list(range(FLOOD))

    def by_futures_that_nobody_keeps():
        answers = []
        for tag in range(FLOOD):
            model.submit(bulk, [tag], [0]).add_done_callback(lambda done: answers.append(done.result()[0][0]))
        wait_until(lambda: sorted(answers) == list(range(FLOOD)))

    def memory(field):
        return int(pathlib.Path("/proc/self/status").read_text().split(field + ":")[1].split()[0]) << 10

    model.submit(bulk, [0], [0]).result()
    threading.stack_size(128 << 10)
    resource.setrlimit(resource.RLIMIT_DATA, (memory("VmData") + MOST_GROWTH, resource.RLIM_INFINITY))
    resident = memory("VmRSS")
    for flood in 2 * [by_submit, by_sequence, by_asyncio, by_map, by_futures_that_nobody_keeps,
                      lambda: by_threads(wait=False), lambda: by_threads(wait=True)]:
        flood()
        wait_until(lambda: model.stats()["pending"] == 0)
    # The cap does not count memory that is shared with a worker.
    print((memory("VmHWM") - resident) / MOST_GROWTH)
"""


@pytest.mark.parametrize("isolated", [False, True], ids=["here", "isolated"])
def test_a_flood_is_refused_or_held_back_in_flat_memory_and_all_that_is_admitted_is_answered(
    isolated, tmp_path, monkeypatch
):
    # The C library keeps freed memory for each of up to eight arenas a core, which would make the cap the machine's.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "2")
    source, stuck = tmp_path / "served.py", str(tmp_path / "stuck")
    source.write_text(textwrap.dedent(MODEL.format(stuck=stuck)))
    assert float(check_script(f"source, stuck_file, isolated = {str(source)!r}, {stuck!r}, {isolated}", FLOODS)) < 1
