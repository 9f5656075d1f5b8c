"""Writes the tables of docs/benchmarks.md, between their markers, and draws docs/headline.svg. Needs matplotlib."""

import math
import pathlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from journal import Record
from matrix_works import BURST_PERCENTS, CALLERS, CURVE, ON_CARD, WORKS

TITLES = {name: work.title for name, work in WORKS.items()} | {"many_models": "50 MNISTs at once"}
WAYS = {name: work.ways for name, work in WORKS.items()} | {"many_models": ("C++", "threads")}
#: The parts with a table and a panel of their own, and the ways in that table.
CURVES = {"resnet": "TensorRT-RTX", "resnet_torch": "PyTorch"}
CURVE_WAYS = ("C++", "threads", *ON_CARD)
#: The hand-written ways that each interface is held against. The server's peers are other servers. Inputs on
#: the card have none, as every hand-written way pays for the bus.
PEERS = {
    "C++": ("C++", "threads"),
    "threads": ("threads",),
    "asyncio": ("asyncio",),
    "map": ("map",),
    "isolated": ("threads",),
    "HTTP": ("HTTP",),
    "gRPC": ("gRPC",),
    "the command": ("C++", "threads"),
}
SERVED = ("HTTP", "gRPC")
GROWTH = {
    ("many_models", "load"): "loading MNISTs",
    ("growth", "futures"): "Ultra-Light's futures, all submitted at once",
    ("growth", "map"): "MNIST's items through `map`",
    ("growth", "clips"): "megabytes a clip, in 32 calls",
}
LOADED = 128


class Results:
    def __init__(self, records: Iterable[Record]) -> None:
        self.records = {(record["part"], record["way"], record["size"]): record for record in records}

    def get(self, part: str, way: str, size: int = 0) -> Record:
        return self.records.get((part, way, size), {})

    def rates(self, part: str, way: str) -> dict[int, float]:
        """By number of callers."""
        return {key[2]: one["rate"] for key, one in self.records.items() if key[:2] == (part, way) and "rate" in one}

    def best_kinds(self, part: str, way: str, merit: Callable[[Record], float]) -> dict[int, Record]:
        """By size, the best of a way's kinds, such as "threads: graphs" and its "own caches". Treadle has one."""
        prefixes = (way,) if ":" in way else ()
        kinds = [
            one
            for key, one in self.records.items()
            if key[0] == part and (key[1] == way or key[1].startswith(prefixes))
        ]
        ranked = sorted(kinds, key=lambda one: (one["size"], merit(one) if "rate" in one else -math.inf))
        return {one["size"]: one for one in ranked}

    def has_all_peers(self, part: str, way: str) -> bool:
        failed = [key[1] for key, one in self.records.items() if key[0] == part and "error" in one]
        needed = ("other servers", "agreement of HTTP", f"{way}:") if way in SERVED else ("by hand",)
        return bool(self.get(part, "part")) and not any(step.startswith(("part", *needed)) for step in failed)

    def peer(self, part: str, way: str, callers: float) -> float:
        """The best with that many callers or fewer, as anyone can make the others wait.

        Zero if there is none, or if the best may be one that never ran.
        """
        if not self.has_all_peers(part, way):
            return 0
        kinds = tuple(f"{kind}:" for kind in PEERS.get(way, ()))
        return max(
            (
                record.get("rate", 0)
                for (its_part, its_way, size), record in self.records.items()
                if its_part == part and its_way.startswith(kinds) and size <= callers
            ),
            default=0,
        )

    def limits(self, part: str) -> dict[str, float]:
        """Requests a second."""
        part = "mnist" if part == "many_models" else part
        limits = {"engine": self.get(part, "ceiling").get("rate", math.inf), "bus": math.inf, "copies": math.inf}
        machine, sizes = self.get("machine", "limits"), self.get(part, "sizes")
        if "up" in machine and "bytes_in" in sizes:
            up, down = sizes["bytes_in"], sizes["bytes_out"]
            limits["bus"] = min(machine["up"] / up, machine["down"] / down, machine["both"] / (up + down))
            limits["copies"] = machine["copies"] / (up + down)
        return limits

    def limit(self, part: str, way: str) -> float:
        limits = self.limits(part)
        return limits["engine"] if way in ON_CARD or math.isinf(limits["engine"]) else min(limits.values())

    def cell(self, part: str, way: str, callers: int) -> str:
        record, peer = self.get(part, way, callers), self.peer(part, way, callers)
        if "rate" not in record:
            return "failed" if record else ""
        return number(record["rate"]) + (f" ({record['rate'] / peer:.2f})" if peer else "")

    def row(self, part: str, way: str, callers: Sequence[int]) -> list[str]:
        best, limit = max(self.rates(part, way).values(), default=0), self.limit(part, way)
        share = f"{best / limit:.0%}" if best and math.isfinite(limit) else ""
        name = "`map`" if way == "map" else way
        return [name, *(self.cell(part, way, count) for count in callers), share]


def number(value: float) -> str:
    """To three digits, which is more than a short run can promise."""
    return f"{float(f'{value:.3g}'):,.0f}" if 100 <= value < math.inf else "" if value == math.inf else f"{value:.3g}"


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]]) if lines[1:] else ""


def machine(results: Results) -> str:
    about, limits = results.get("machine", "description"), results.get("machine", "limits")
    if "card" not in about or "up" not in limits:
        return ""
    speeds = (f"{limits[name] / 1e9:.0f}" for name in ("up", "down", "both", "copies", "one_core"))
    return (
        "The matrix is from one {card} with {cores} cores, {tensorrt}, PyTorch {torch} and Python {python}.\n"
        "Each cell is one run of {cell_seconds:g} s. The bus moved {} GB/s up, {} down and {} both ways at once; the\n"
        "host copied {} GB/s, and one core {}."
    ).format(*speeds, **about)


def limits(results: Results) -> str:
    def rows() -> Iterator[list[str]]:
        for part, work in WORKS.items():
            if "bytes_in" in (sizes := results.get(part, "sizes")):
                rates = results.limits(part).values()
                yield [
                    work.title,
                    f"{number(sizes['bytes_in'] / 1e3)}, {number(sizes['bytes_out'] / 1e3)}",
                    *(f"**{number(rate)}**" if rate == min(rates) else number(rate) for rate in rates),
                    f"{sizes['load_seconds']:.1f} s, {sizes['card']:,} MiB",
                ]

    return table(["model", "kB in, out", "engine", "bus", "host's copies", "load; card memory"], rows())


def curves(results: Results) -> str:
    def one(part: str, engine: str) -> str:
        rows = [results.row(part, way, CURVE) for way in CURVE_WAYS]
        for way in ("C++", "threads"):
            records = [results.get(part, way, count) for count in CURVE]
            rows.append([f"{way}: median, p99 in ms", *map(latency, records), ""])
        return table([engine, *(f"{count:,}" for count in CURVE), "of the limit"], rows)

    return "\n\n".join(one(part, engine) for part, engine in CURVES.items() if results.rates(part, "C++"))


def latency(record: Record) -> str:
    return f"{number(record['median'] * 1e3)}, {number(record['p99'] * 1e3)}" if "median" in record else ""


def interfaces(results: Results) -> str:
    def rows() -> Iterator[list[str]]:
        for part, title in TITLES.items():
            ways = [way for way in WAYS[part] if not (part in CURVES and way in CURVE_WAYS)]
            measured = [row for way in ways if any((row := results.row(part, way, CALLERS))[1:])]
            yield from ([title if row is measured[0] else "", *row] for row in measured)

    return table(["model", "interface", *(f"{count:,}" for count in CALLERS), "of the limit"], rows())


def score(results: Results) -> str:
    cells = [
        (rate / peer, rate / results.limit(part, way), callers >= LOADED or way == "map")
        for part in TITLES
        for way in WAYS[part]
        for callers, rate in results.rates(part, way).items()
        if (peer := results.peer(part, way, callers))
    ]
    loaded = [ratio >= 2 or share >= 0.9 for ratio, share, is_loaded in cells if is_loaded]
    failed = [f"{part}: {way}" for (part, way, _), record in results.records.items() if "error" in record]
    parts = dict.fromkeys(part for part, _, _ in results.records)
    stopped = [part for part in parts if not results.get(part, "part")]
    notes = {"These steps failed": dict.fromkeys(failed), "These parts were stopped before their end": stopped}
    return (
        f"Of the {len(cells)} cells that have a peer, {sum(ratio < 1 for ratio, _, _ in cells)} are behind it, and "
        f"{sum(ratio < 0.9 for ratio, _, _ in cells)} by more than a tenth.\nOf the {len(loaded)} with {LOADED} "
        f"callers or more, or `map`, {sum(loaded)} reach twice their peer or 90% of their limit."
    ) + "".join(f"\n{note}: {'; '.join(names)}." for note, names in notes.items() if names)


def bursts(results: Results) -> str:
    def cell(record: Record) -> str:
        if "rate" not in record:
            return "failed" if record else ""
        return f"{latency(record)} ({min(1, record['rate'] / record['offered']):.0%})"

    def rows() -> Iterator[list[str]]:
        for part, work in WORKS.items():
            for way, label in (("bursts", "Treadle"), ("bursts: graphs", "by hand")):
                records = results.best_kinds(part, way, lambda one: -one["median"])
                if records:
                    yield [work.title, label, *(cell(records.get(percent, {})) for percent in BURST_PERCENTS)]

    return table(["model", "", *(f"{percent}%" for percent in BURST_PERCENTS)], rows())


def growth(results: Results) -> str:
    def rows() -> Iterator[list[str]]:
        for key, title in GROWTH.items():
            if pair := [record for its, record in results.records.items() if its[:2] == key and "took" in record]:
                yield [
                    title,
                    *(" → ".join(number(one[name]) for one in pair) for name in ("size", "took", "host", "card")),
                ]

    return table(["work", "size", "seconds", "host MiB", "card MiB"], rows())


def draw(results: Results, path: pathlib.Path) -> None:
    import matplotlib.pyplot as plt

    lines = {
        "threads": ("Treadle", "#0969da"),
        "threads: graphs": ("a CUDA graph per thread", "#cf5b1f"),
        "threads: batcher": ("a greedy batcher", "#8250df"),
        "threads: one lock": ("one lock", "#57606a"),
    }
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}
    figure, panels = plt.subplots(1, 2, figsize=(9.5, 3.9), sharey=True, layout="constrained")
    for panel, (part, engine) in zip(panels, CURVES.items(), strict=True):
        panel.axhline(results.limits(part)["engine"], color="black", ls="--", lw=1, label="the engine's ceiling")
        for way, (label, colour) in lines.items():
            kinds = results.best_kinds(part, way, lambda one: one["rate"])
            if points := {size: one["rate"] for size, one in kinds.items() if "rate" in one}:
                panel.plot(list(points), list(points.values()), "o-", color=colour, markersize=4, label=label)
        panel.set_xscale("log", base=2)
        panel.set_xticks(CURVE, [str(count) for count in CURVE])
        panel.set(title=f"ResNet-50 on {engine}", xlabel="Python threads calling")
        panel.grid(axis="y", color="#e5e5e5")
    panels[0].set(ylabel="requests/s", ylim=(0, None))
    panels[0].yaxis.set_major_formatter("{x:,.0f}")
    drawn = {line.get_label(): line for panel in panels for line in panel.lines}
    figure.legend(drawn.values(), drawn.keys(), loc="outside lower center", ncols=len(drawn), frameon=False)
    figure.savefig(path, metadata={"Date": None})


SECTIONS = {section.__name__: section for section in (machine, limits, curves, interfaces, score, bursts, growth)}


def fill(page: str, results: Results) -> str:
    """A section that has no results is left as it is."""

    def section(found: re.Match[str]) -> str:
        text = SECTIONS[found[1]](results)
        return f"<!-- matrix: {found[1]} -->\n\n{text}\n\n<!-- end -->" if text else found[0]

    return re.sub(r"<!-- matrix: (\w+) -->.*?<!-- end -->", section, page, flags=re.S)


def write(records: list[Record], docs: pathlib.Path) -> None:
    results, page = Results(records), docs / "benchmarks.md"
    page.write_text(fill(page.read_text(), results))
    if all(results.rates(part, "threads") and results.rates(part, "ceiling") for part in CURVES):
        draw(results, docs / "headline.svg")
