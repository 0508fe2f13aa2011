"""Values over the epochs. Several runs share the axes."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from mmpll.analysis.dynamics import style
from mmpll.analysis.dynamics.records import Run

Dashes = Literal['-', '--', '-.', ':']


class Group(NamedTuple):
    """Colour tells the groups of one run apart. With several runs, dashes do."""

    label: str
    colour: str
    dashes: Dashes


_ALL = Group('All samples', style.DARK, '-')
_WELL = Group('Well-disambiguated', style.BLUE, '--')
_UNDER = Group('Under-disambiguated', style.RED, ':')
_SELECTED = Group('All selected', style.ORANGE, '--')
_CLEAN_PASS = Group('By the clean pass', style.GREEN, '-.')
_ADMITTED = Group('By thresholds', style.BLUE, ':')
_SELECTIONS = {'selected': _SELECTED, 'clean_pass': _CLEAN_PASS, 'admitted': _ADMITTED}

# For each label of a y axis, the records' keys that it shows.
Panels = dict[str, dict[str, Group]]


def curve_figures(runs: Sequence[Run]) -> Iterator[tuple[str, Figure]]:
    thresholds = sorted({record['ne_threshold'] for run in runs for record in run.records})
    below = ' or '.join(f'{threshold:g}' for threshold in thresholds)
    wanted: dict[str, Panels] = {
        'mean_ne': {'Mean NE': {'mean_ne': _ALL}},
        'disambiguation': {
            'Label accuracy (%)': {
                'accuracy': _ALL,
                'well/accuracy': _WELL,
                'under/accuracy': _UNDER,
            },
            f'Samples with NE < {below} (%)': {'well/share': _WELL},
        },
    }
    if any(run.has('selected/share') for run in runs):
        precisions = {f'{name}/precision': group for name, group in _SELECTIONS.items()}
        wanted['selection'] = {
            'Label precision (%)': {'accuracy': _ALL, **precisions},
            'Rows selected (%)': {f'{name}/share': each for name, each in _SELECTIONS.items()},
        }
    if any(run.has('running_threshold') for run in runs):
        wanted['running_threshold'] = {'Running NE threshold': {'running_threshold': _ALL}}
    for name, panels in wanted.items():
        yield name, _draw(runs, panels)


def _draw(runs: Sequence[Run], wanted: Panels) -> Figure:
    wanted = {
        label: keys
        for label, keys in wanted.items()
        if any(run.has(key) for run in runs for key in keys)
    }
    figure, panels = style.panels(len(wanted), sharex=True)
    colours, is_alone = style.colours(len(runs)), len(runs) == 1
    drawn = [
        (axes, at, key, group)
        for axes, keys in zip(panels, wanted.values(), strict=True)
        for key, group in keys.items()
        for at, run in enumerate(runs)
        if run.has(key)
    ]
    groups = list(dict.fromkeys(group for *_, group in drawn))
    is_dashed = not is_alone and len(groups) > 1
    dashes: dict[Group, Dashes] = {each: each.dashes if is_dashed else '-' for each in groups}
    for axes, at, key, group in drawn:
        _curve(axes, runs[at], key, group.colour if is_alone else colours[at], dashes[group])
    for axes, label in zip(panels, wanted, strict=True):
        axes.set(xlabel='Epoch', ylabel=label)
        axes.xaxis.set_major_locator(
            MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
        axes.grid(axis='y')
        _mark_stages(axes, runs)
    entries = [
        (Line2D([], [], color=colours[at]), style.shortened(runs[at].name, 44))
        for at in sorted({at for _, at, *_ in drawn})
        if not is_alone
    ]
    for group in groups if len(groups) > 1 else ():
        colour = group.colour if is_alone else style.DARK
        entries.append((Line2D([], [], color=colour, linestyle=dashes[group]), group.label))
    if entries:
        style.add_legend(figure, entries)
    return figure


def _curve(axes: Axes, run: Run, key: str, colour: str, dashes: Dashes) -> None:
    values = run.series(key)
    is_known = np.pad(np.isfinite(values), 1)
    # A value without a neighbour makes no line.
    is_isolated = is_known[1:-1] & ~is_known[:-2] & ~is_known[2:]
    axes.plot(
        run.series('epoch'), values, c=colour, ls=dashes, marker='.', markevery=is_isolated.tolist()
    )


def _mark_stages(axes: Axes, runs: Sequence[Run]) -> None:
    """Only where the runs that have stages agree on them."""
    schedules = {run.stages for run in runs if run.stages}
    first, last = axes.get_xlim()
    for epoch in schedules.pop() if len(schedules) == 1 else ():
        # Between the last record of one stage and the first of the next.
        if first < epoch + 0.5 < last:
            axes.axvline(epoch + 0.5, color='grey', linestyle=':', linewidth=0.8, zorder=1)
