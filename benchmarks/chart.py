"""Draws the forward benchmark's table, from its output or from a page that holds it."""

import argparse
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

Row = dict[str, str]


def forward_table(text: str) -> list[Row]:
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()]
    start = next((i for i, row in enumerate(rows) if "best peer / first" in row), None)
    if start is None:
        raise SystemExit("there is no table of benchmarks/cpu.py in that file")
    end = next(i for i in range(start, len(rows)) if rows[i][:1] == ["geometric mean"])
    return [dict(zip(rows[start], row, strict=True)) for row in rows[start + 2 : end + 1]]


def draw(rows: list[Row]) -> Figure:
    def column(name: str) -> list[float]:
        return [float(row[name]) for row in rows]

    ours = column("first / floor")
    peer = [time * ratio for time, ratio in zip(ours, column("best peer / first"), strict=True)]
    series = {
        "torch": (column("torch / floor"), "#d95f02", "x"),
        "fastest peer": (peer, "#777777", "d"),
        "dimwise, with reused pages": (column("again / floor"), "#9ec5f0", "."),
        "dimwise": (ours, "#1b6ac9", "o"),
    }
    figure = Figure(figsize=(9, 1 + len(rows) / 5.5), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    for label, (times, colour, marker) in series.items():
        axes.scatter(times, places, 24, colour, marker=marker, label=label, zorder=2)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_xlabel("time, as a multiple of the memory floor (less is better)")
    names = [f"{row['case']}  ({time:.1f})" for row, time in zip(rows, ours, strict=True)]
    axes.set_yticks(places, names, fontsize=8)
    axes.get_yticklabels()[-1].set_fontweight("bold")
    axes.set_ylim(len(rows), -1)
    axes.grid(color="#e5e5e5")
    figure.legend(loc="outside upper right", ncols=4, frameon=False, reverse=True)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("chart", type=Path, help="an .svg or .png file to write")
    options = parser.parse_args()
    # Labels are written as text, not outlines, and the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "dimwise"})
    draw(forward_table(options.table.read_text())).savefig(options.chart, metadata={"Date": None})


if __name__ == "__main__":
    main()
