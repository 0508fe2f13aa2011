"""What the figures share: their size, colours and legends."""

import math
from collections.abc import Sequence
from typing import Any

from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, RED, GREEN, ORANGE, GREY = '#0072b2', '#d55e00', '#009e73', '#e69f00', '#b8b8b8'
DARK = '#333333'
# tab20's strong shades and then its pale ones, but for the greys: GREY means "any other".
_HUES = [0, 2, 4, 6, 8, 10, 12, 16, 18]
PALETTE = [*colormaps['tab20'](_HUES), DARK, *colormaps['tab20']([at + 1 for at in _HUES])]
# Inches: a panel fills one column of a two-column paper.
COLUMN, HEIGHT = 3.3, 2.3

SETTINGS: dict[Any, Any] = {
    # Names of runs and classes are text, even with a $ in them.
    'text.parse_math': False,
    'text.usetex': False,
    'axes.formatter.use_mathtext': False,
    'figure.constrained_layout.wspace': 0.06,
    'font.size': 8,
    'axes.titlesize': 8,
    'axes.spines.top': False,
    'axes.spines.right': False,
    'axes.axisbelow': True,
    'grid.color': '#e8e8e8',
    'legend.frameon': False,
    'lines.linewidth': 1.3,
    'pdf.fonttype': 42,  # publishers refuse Type 3 fonts
    'savefig.dpi': 200,
    'savefig.bbox': 'tight',
}


def panels(
    count: int, width: float = COLUMN, height: float = HEIGHT, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Side by side. No pyplot, which would choose a backend for the caller."""
    figure = Figure(figsize=(count * width, height), layout='constrained')
    return figure, list(figure.subplots(1, count, squeeze=False, **options)[0])


def colours(count: int) -> list[Any]:
    if count > len(PALETTE):
        return [colormaps['turbo'](at / (count - 1)) for at in range(count)]
    return PALETTE[:count]


def shortened(name: str, limit: int = 24) -> str:
    """Cut in the middle, as names tend to differ at either end."""
    name, half = ' '.join(name.split()), limit // 2
    return name if len(name) <= limit else f'{name[: half - 1]}…{name[-half:]}'


def add_legend(figure: Figure, entries: Sequence[tuple[Artist, str]]) -> None:
    """Under the panels, where it hides no data and takes no room from them."""
    handles, labels = zip(*entries, strict=True)
    entry_inches = 0.5 + 0.06 * max(map(len, labels))
    rows = math.ceil(len(labels) / max(1, int(figure.get_figwidth() / entry_inches)))
    legend = figure.legend(
        handles,
        ['?'] * len(labels),  # matplotlib may drop a label that starts with an underscore
        loc='upper center',
        bbox_to_anchor=(0.5, 0),
        borderaxespad=0,
        columnspacing=1.2,
        ncols=math.ceil(len(labels) / rows),
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
