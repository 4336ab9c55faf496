"""Evaluation's plots and its replay."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from PIL import Image

from tidyrl.core.results import reported
from tidyrl.core.step import Array
from tidyrl.support.console import readable

MOST_FRAMES = 256
LONGEST_REPLAY = 10_000  # steps
# The baselines that learn nothing and know nothing, and their colours.
NAIVE = {"random": "tab:gray", "constant": "tan"}


def colour_of(name: str, names: Iterable[str]) -> str:
    """A policy's colour, which is the same in every plot."""
    others = [candidate for candidate in names if candidate not in NAIVE]
    return NAIVE.get(name) or f"C{others.index(name)}"


def new_axes(title: str, x: str, y: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, 4), dpi=150, layout="constrained")
    axes = figure.add_subplot()
    axes.set(title=plain(title), xlabel=plain(x), ylabel=plain(y))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return figure, axes


def plain(text: str) -> str:
    """Keep matplotlib from reading a user's text as mathematics."""
    return text.replace("$", r"\$")


def plot_scores(path: Path, scores: Mapping[str, Array], score: str) -> None:
    """Each policy's episodes from worst to best, which shows failures that a mean hides."""
    figure, axes = new_axes("Test episodes, worst to best", "share of episodes (%)", score)
    limits = _limits_without_naive(scores)
    for name, values in scores.items():
        missing = len(values) - len(numbers := np.sort(reported(values)))
        facts = [f"mean {readable(numbers.mean())}"] if len(numbers) else []
        facts += [f"missing in {missing:,}"] if missing else []
        if limits and ((numbers < limits[0]) | (numbers > limits[1])).any():
            facts.append("off the scale")
        # Episodes that gave no number count as the worst, and leave a gap at the left.
        edges = np.linspace(0, 100, len(values) + 1)[missing:]
        label, colour = plain(f"{name} ({', '.join(facts)})"), colour_of(name, scores)
        if len(numbers):
            axes.stairs(numbers, edges, baseline=None, lw=2, color=colour, label=label)
        else:
            axes.plot([], [], lw=2, color=colour, label=label)
    axes.set_xlim(-2, 102)
    if limits:
        axes.set_ylim(limits)
    axes.legend(frameon=False)
    figure.savefig(path)


def _limits_without_naive(scores: Mapping[str, Array]) -> tuple[float, float] | None:
    """The range of the other policies, if NAIVE would squeeze them into a third of the plot."""
    finite = {name: values[np.isfinite(values)] for name, values in scores.items()}
    others = np.concatenate([values for name, values in finite.items() if name not in NAIVE])
    if not len(others) or not (span := np.ptp(others)):
        return None
    if np.ptp(np.concatenate(list(finite.values()))) < 3 * span:
        return None
    return others.min() - span / 10, others.max() + span / 10


def plot_losses(path: Path, lost: Mapping[str, Mapping[str, float]]) -> None:
    """For each policy, the mean points lost to each cause."""
    figure, axes = new_axes("Where the points go", "points lost per episode", "")
    for index, (policy, causes) in enumerate(lost.items()):
        places = np.arange(len(causes)) + (index - (len(lost) - 1) / 2) * 0.4
        bars = axes.barh(
            places, list(causes.values()), 0.38, color=colour_of(policy, lost), label=policy
        )
        axes.bar_label(bars, fmt=" %.1f")
        axes.set_yticks(range(len(causes)), list(causes))
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.legend(frameon=False)
    figure.savefig(path)


def plot_learning(path: Path, curves: Sequence[Mapping[str, float]], score: str) -> None:
    figure, axes = new_axes("Learning up to the evaluated checkpoint", "steps", score)
    for key, label, style in (
        (f"episode/{score}", "training episodes (sampled)", "-"),
        (f"validation/{score}", "validation", "o-"),
    ):
        if rows := [row for row in curves if key in row]:
            axes.plot([row["step"] for row in rows], [row[key] for row in rows], style, label=label)
            axes.legend(frameon=False)
    axes.xaxis.set_major_formatter(EngFormatter())
    figure.savefig(path)


def write_replay(path: Path, frames: Iterable[Array]) -> None:
    """Write a GIF. Long episodes are thinned evenly, and with no frames there is no file."""
    kept: list[Image.Image] = []
    stride, last = 1, None
    for index, last in enumerate(islice(frames, LONGEST_REPLAY)):
        if index % stride == 0:
            kept.append(Image.fromarray(last.astype(np.uint8)))
        if len(kept) > MOST_FRAMES:
            kept, stride = kept[::2], stride * 2
    if last is not None:
        kept.append(Image.fromarray(last.astype(np.uint8)))
        durations = [50] * (len(kept) - 1) + [1500]
        # Pillow would choose the slower median cut.
        kept = [frame.convert("RGB").quantize(method=Image.Quantize.FASTOCTREE) for frame in kept]
        kept[0].save(path, save_all=True, append_images=kept[1:], duration=durations, loop=0)
