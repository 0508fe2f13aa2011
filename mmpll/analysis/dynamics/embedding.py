"""The t-SNE of a run's features."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mmpll.analysis.dynamics import style
from mmpll.analysis.dynamics.records import Features, Run


class NoEmbedding(Exception):
    """Its message tells the user why."""


def tsne(run: Run) -> Figure:
    """Coloured by resolved and by true label. Of many classes, only the commonest have a colour."""
    if run.features is None:
        raise NoEmbedding(f'{run.name} has no features.npz, which is written when training ends.')
    points = _embed(run.features, run.name)
    labellings = {'Resolved labels': run.features.resolved_labels}
    if run.features.true_labels is not None:
        labellings['True labels'] = run.features.true_labels
    classes, counts = np.unique(np.concatenate([*labellings.values()]), return_counts=True)
    named = np.sort(classes[np.argsort(-counts, kind='stable')[: len(style.PALETTE)]])
    colours = dict(zip(named, style.colours(len(named)), strict=True))
    figure, panels = style.panels(len(labellings), height=style.COLUMN)
    area = float(np.clip(8000 / len(points), 2, 20))
    for axes, (title, labels) in zip(panels, labellings.items(), strict=True):
        order = np.argsort(np.isin(labels, named), kind='stable')  # the grey ones lie beneath
        painted = [colours.get(label, style.GREY) for label in labels[order]]
        axes.scatter(points[order, 0], points[order, 1], area, painted, linewidths=0)
        axes.set(title=title, aspect='equal', adjustable='datalim', xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color=style.GREY)
    keys = [(colour, style.shortened(run.classes[label])) for label, colour in colours.items()]
    if others := len(classes) - len(named):
        keys.append((style.GREY, f'{others:,} more'))
    style.add_legend(figure, [(Line2D([], [], c=c, ls='', marker='o'), name) for c, name in keys])
    return figure


def _embed(features: Features, name: str) -> np.ndarray:
    from sklearn.manifold import TSNE  # Deferred, because the import takes a second.

    values = features.values
    if min(values.shape) < 2 or not np.isfinite(values).all() or (values == values[0]).all():
        raise NoEmbedding(f'the features of {name} are too few, all alike or not finite.')
    perplexity = min(30, (len(values) - 1) / 3)
    return TSNE(perplexity=perplexity, init='pca', random_state=0).fit_transform(values)
