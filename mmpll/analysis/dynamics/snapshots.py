"""One run at a few of its epochs: histograms of NE, and the thresholds of the classes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import NullLocator

from mmpll.analysis.dynamics import style
from mmpll.analysis.dynamics.records import Record, Run

_SHARES_OF_THE_RUN = (0.1, 0.5, 1)
_MAX_NAMED_CLASSES, _HIGHEST_CLASSES = 20, 10
_SPLIT = [
    ('right/histogram', style.BLUE, 'Rightly resolved'),
    ('wrong/histogram', style.RED, 'Wrongly resolved'),
]


def ne_histograms(run: Run, epochs: Sequence[int]) -> Figure:
    """At the records nearest to ``epochs``: by default an early, the middle and the last one."""
    recorded = run.series('epoch')
    wanted = epochs or [share * recorded[-1] for share in _SHARES_OF_THE_RUN]
    records = [run.records[at] for at in sorted({abs(recorded - e).argmin() for e in wanted})]
    width = style.COLUMN * (1 if len(records) < 3 else 2 / 3)
    figure, panels = style.panels(len(records), width, height=2, sharey=True)
    for axes, record in zip(panels, records, strict=True):
        parts = _SPLIT if 'right/histogram' in record else [('histogram', style.BLUE, '')]
        for key, colour, _ in parts:
            edges = np.linspace(0, 1, len(record[key]) + 1)
            axes.stairs(record[key], edges, fill=True, color=colour, alpha=0.35, linewidth=0)
            axes.stairs(record[key], edges, color=colour)
        axes.set(title=f'Epoch {record["epoch"]}', xlabel='NE', xlim=(0, 1))
    # Late in a run, the first bin holds nearly every sample.
    tallest = max(max(record['histogram']) for record in records)
    panels[0].set(yscale='log', ylim=(0.7, max(10, 1.5 * tallest)), ylabel='Samples')
    panels[0].yaxis.set_major_formatter('{x:,.0f}')
    panels[0].yaxis.set_minor_locator(NullLocator())
    if run.has('right/histogram'):
        entries = [(Patch(fc=(colour, 0.35), ec=colour), label) for _, colour, label in _SPLIT]
        style.add_legend(figure, entries)
    return figure


def class_thresholds(run: Run) -> Figure:
    """When thresholding begins, and at the end. Of many classes, only the highest are named."""
    *earlier, last = (record for record in run.records if 'class_thresholds' in record)
    shown = [(last, style.BLUE)]
    if earlier:
        thresholding = (record for record in earlier if 'running_threshold' in record)
        shown.insert(0, (next(thresholding, earlier[0]), style.ORANGE))
    if len(run.classes) <= _MAX_NAMED_CLASSES:
        figure, (named,) = style.panels(1, height=max(1.5, 0.6 + 0.18 * len(run.classes)))
        classes = np.arange(len(run.classes))
    else:
        figure, (ranked, named) = style.panels(2)
        for record, colour in shown:
            descending = sorted(record['class_thresholds'], reverse=True)
            ranked.plot(np.arange(len(descending)) + 1, descending, color=colour)
        ranked.set(xlabel='Classes, by rank', ylabel='NE threshold', ylim=(0, None))
        highest = np.max([record['class_thresholds'] for record, _ in shown], axis=0)
        classes = np.argsort(-highest, kind='stable')[:_HIGHEST_CLASSES]
        named.set_title(f'The highest {len(classes)} of {len(run.classes):,}')
    _bars(named, shown, classes)
    named.set_yticks(range(len(classes)), [style.shortened(run.classes[at]) for at in classes])
    entries = [(Patch(color=colour), f'Epoch {record["epoch"]}') for record, colour in shown]
    style.add_legend(figure, entries)
    return figure


def _bars(axes: Axes, shown: Sequence[tuple[Record, str]], classes: np.ndarray) -> None:
    thickness = 0.8 / len(shown)
    for at, (record, colour) in enumerate(shown):
        places = np.arange(len(classes)) - 0.4 + at * thickness
        values = np.array(record['class_thresholds'])[classes]
        axes.barh(places, values, thickness, align='edge', color=colour)
    axes.set(xlabel='NE threshold', xlim=(0, None), ylim=(len(classes) - 0.4, -0.6))
    axes.locator_params(axis='x', nbins=4)
    axes.tick_params(axis='y', length=0)
    axes.grid(axis='x')
