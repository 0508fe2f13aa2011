"""Match the rows of a feature file to the samples of a label file."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from mmpll.deploy.vector_files import VectorTable
from mmpll.errors import InputError, format_truncated_list
from mmpll.labels import Labels


def attach_features(labels: Labels, table: VectorTable, path: Path, allow_order: bool) -> Labels:
    """Return ``labels`` with each sample's feature vector.

    Args:
        labels: The labels, without features.
        table: The content of the feature file.
        path: The feature file, for error messages.
        allow_order: Whether unnamed rows may be matched to the images by their order.

    Raises:
        InputError: If a sample has no row, or several.
    """
    if labels.features is not None:
        raise InputError(f'{labels.path} already contains feature vectors. Omit `features`.')
    row_count = len(table.vectors)
    if labels.by_index:
        rows = [index if 0 <= index < row_count else None for index in map(int, labels.images)]
    elif table.names is not None:
        rows = _match_names(labels.images, table.names)
    elif allow_order and row_count == len(labels):
        rows = list(range(row_count))
    else:
        raise InputError(
            f'The {row_count:,} unnamed rows of {path} cannot be matched to the {len(labels):,} '
            f'images of {labels.path}. Use the .npz file of `mmpll extract-features`, which names '
            'its rows, or give the label file an "index" column of row indices.'
        )
    if missing := [labels.describe(index) for index, row in enumerate(rows) if row is None]:
        raise InputError(
            f'{path} does not have exactly one row for these samples of {labels.path}: '
            f'{format_truncated_list(missing)}. Extract their features, or remove them.'
        )
    return replace(labels, features=table.vectors[np.array(rows)])


def _match_names(images: list[str], names: list[str]) -> list[int | None]:
    """Match equal paths, or else the only path that differs by leading directories."""
    rows_by_path, rows_by_suffix = defaultdict(list), defaultdict(list)
    for row, name in enumerate(names):
        suffixes = _list_suffixes(name)
        rows_by_path[suffixes[0]].append(row)
        for suffix in suffixes[1:]:
            rows_by_suffix[suffix].append(row)
    rows = []
    for image in images:
        path, *suffixes = _list_suffixes(image)
        matches = rows_by_path[path] or rows_by_suffix[path]
        matches = matches or [row for suffix in suffixes for row in rows_by_path[suffix]]
        rows.append(matches[0] if len(matches) == 1 else None)
    # Files of one name in different directories must not share the row of one of them.
    use_counts = np.bincount([row for row in rows if row is not None], minlength=len(names))
    return [row if row is not None and use_counts[row] == 1 else None for row in rows]


def _list_suffixes(path: str) -> list[tuple[str, ...]]:
    parts = PurePosixPath(path.replace('\\', '/')).parts or ('',)
    return [parts[start:] for start in range(len(parts))]
