"""Draws docs/headline.svg, for the README, from the ResNet-50 tables of docs/benchmarks.md. Needs matplotlib."""

import pathlib
import re

import matplotlib.pyplot as plt

DOCS = pathlib.Path(__file__).parents[1] / "docs"
ENGINES = {"TensorRT": "TensorRT-RTX", "PyTorch": "PyTorch"}
#: By the row's name in the tables: its label and colour.
CURVES = {
    "Treadle, Python": ("Treadle", "#0969da"),
    "by hand, Python": ("a CUDA graph per thread", "#cf5b1f"),
    "a plain greedy batcher in Python": ("a greedy batcher", "#8250df"),
    "one lock": ("one lock", "#57606a"),
}


def number(cell: str) -> int:
    return int(cell.replace(",", ""))


def read_table(engine: str) -> tuple[int, list[int], dict[str, dict[int, int]]]:
    """The ceiling, the numbers of callers, and each row's rates by callers."""
    table = re.search(rf"^\| {engine} \(ceiling ([\d,]+)\).*?\n\n", (DOCS / "benchmarks.md").read_text(), re.M | re.S)
    assert table, f"there is no table for {engine}"
    head, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table[0].strip().splitlines())
    callers = [number(cell) for cell in head[1:]]
    rates = {name: {n: number(cell) for n, cell in zip(callers, cells, strict=True) if cell} for name, *cells in rows}
    return number(table[1]), callers, rates


def main() -> None:
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False, "axes.spines.right": False}
    figure, panels = plt.subplots(1, 2, figsize=(9.5, 3.9), sharey=True, layout="constrained")
    for panel, (engine, title) in zip(panels, ENGINES.items(), strict=True):
        ceiling, callers, rates = read_table(engine)
        panel.axhline(ceiling, color="black", linestyle="--", linewidth=1, label="the engine's ceiling")
        for row, (label, colour) in CURVES.items():
            if points := rates.get(row):
                panel.plot(list(points), list(points.values()), "o-", color=colour, markersize=4, label=label)
        panel.set_xscale("log", base=2)
        panel.set_xticks(callers, [str(n) for n in callers])
        panel.set(title=f"ResNet-50 on {title}", xlabel="Python threads calling")
        panel.grid(axis="y", color="#e5e5e5")
    panels[0].set(ylabel="requests/s", ylim=(0, None))
    panels[0].yaxis.set_major_formatter("{x:,.0f}")
    lines = {line.get_label(): line for panel in panels for line in panel.lines}
    figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=len(lines), frameon=False)
    figure.savefig(DOCS / "headline.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
