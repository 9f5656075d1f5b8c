"""The matrix's journal outlives a step that fails, and its page follows its results."""

import pathlib
import re

import pytest

from support.processes import run_script

ROOT = pathlib.Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _benchmarks_on_the_path(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")


def test_a_step_that_raises_crashes_or_hangs_is_recorded_and_the_rest_go_on(tmp_path):
    import journal

    path = tmp_path / "results.jsonl"
    journal.write(path, [{"part": name, "way": "old", "size": 0} for name in ("other", "this")])
    result = run_script(f"""
        import os, pathlib, sys, time
        sys.path.insert(0, {str(ROOT / "benchmarks")!r})
        import journal

        def stage(steps):
            steps("good", 1, lambda: dict(rate=1.0))
            steps("raises", 1, lambda: 1 / 0)
            steps("crashes", 1, lambda: os._exit(3))
            steps("hangs", 1, lambda: time.sleep(100), 0.2)
            steps("good", 2, lambda: dict(rate=2.0))

        journal.run_part(pathlib.Path({str(path)!r}), "this", lambda steps: steps("stage", 0, lambda: stage(steps)))
    """)
    assert result.returncode == 0, result.stderr
    assert [(one["way"], one.get("rate") or one.get("error")) for one in journal.read(path)] == [
        ("old", None),
        ("good", 1),
        ("raises", "ZeroDivisionError: division by zero"),
        ("crashes", "its process ended with status 3"),
        ("hangs", "timed out after 0.2 s"),
        ("good", 2),
        ("stage", None),
        ("part", None),
    ]


def test_a_cell_is_held_against_the_best_peer_with_no_more_callers():
    import matrix_page

    rates = {("threads", 8): 300, ("threads: graphs", 4): 200, ("threads: graphs", 8): 100, ("threads: x", 9): 900}
    records = [{"part": "mnist", "way": way, "size": size, "rate": rate} for (way, size), rate in rates.items()]
    records += [{"part": "mnist", "way": "threads", "size": 1, "error": "no"}]
    records += [
        {"part": "mnist", "way": "ceiling", "size": 0, "rate": 1000},
        {"part": "mnist", "way": "part", "size": 0},
    ]
    assert "| MNIST | threads | failed | 300 (1.50) |  |  | 30% |" in matrix_page.interfaces(
        matrix_page.Results(records)
    )


@pytest.mark.parametrize(
    "ending", [[], [{"way": "part", "error": "no"}], [{"way": "part"}, {"way": "by hand: batches", "error": "no"}]]
)
def test_there_is_no_ratio_where_some_peers_never_ran(ending):
    import matrix_page

    records = [{"way": "map", "size": 1, "rate": 300}, {"way": "map: graphs", "size": 1, "rate": 100}, *ending]
    results = matrix_page.Results({"part": "ranker", "size": 0} | one for one in records)
    assert results.cell("ranker", "map", 1) == "300"


@pytest.mark.parametrize("failed", [None, "other servers", "HTTP: mosec", "agreement of HTTP: mosec"])
def test_a_server_that_failed_withholds_only_the_servers_ratios(failed):
    import matrix_page

    rates = {"map": 300, "map: graphs": 100, "HTTP": 200, "HTTP: Triton": 100}
    records = [{"way": way, "size": 1, "rate": rate} for way, rate in rates.items()] + [{"way": "part"}]
    records += [{"way": failed, "error": "no"}] if failed else []
    results = matrix_page.Results({"part": "mnist", "size": 0} | one for one in records)
    assert results.cell("mnist", "map", 1) == "300 (3.00)"
    assert results.cell("mnist", "HTTP", 1) == ("200" if failed else "200 (2.00)")


def test_bursts_are_held_against_the_quicker_kind_of_graph():
    import matrix_page

    same = {"part": "resnet", "size": 30, "rate": 9, "offered": 9, "p99": 0.009}
    medians = {"bursts: graphs": 0.003, "bursts: graphs, own caches": 0.002}
    results = matrix_page.Results(same | {"way": way, "median": median} for way, median in medians.items())
    assert "| by hand | 2, 9 (100%) |" in matrix_page.bursts(results)


def test_the_page_says_what_the_saved_results_do():
    import journal
    import matrix_page

    page = (ROOT / "docs/benchmarks.md").read_text()
    assert set(re.findall(r"<!-- matrix: (\w+) -->", page)) == set(matrix_page.SECTIONS)
    assert matrix_page.fill(page, matrix_page.Results(journal.read(ROOT / "benchmarks/results.jsonl"))) == page


def test_inputs_on_the_card_are_not_held_against_peers_that_cross_the_bus():
    import matrix_page

    records = [
        {"part": "resnet", "way": way, "size": 64, "rate": 200} for way in ("threads: graphs", "threads, on the card")
    ]
    records += [{"part": "resnet", "way": "part", "size": 0}]
    assert matrix_page.Results(records).cell("resnet", "threads, on the card", 64) == "200"


def test_the_page_names_a_part_that_was_stopped():
    import matrix_page

    records = [{"part": "mnist", "way": "part", "size": 0}, {"part": "clips", "way": "C++", "size": 1, "rate": 1}]
    assert matrix_page.score(matrix_page.Results(records)).endswith("stopped before their end: clips.")


def test_results_are_kept_where_nothing_can_be_measured(tmp_path, monkeypatch):
    import matrix

    results = tmp_path / "results.jsonl"
    results.write_text(saved := '{"part": "mnist", "way": "part", "size": 0}\n')
    monkeypatch.setattr("subprocess.call", lambda _: 1)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.argv", ["matrix.py", "mnist", f"--results={results}"])
    with pytest.raises(SystemExit, match="MNIST does not run"):
        matrix.main()
    assert results.read_text() == saved
