"""Validation of the arguments ``y``, ``votes`` and ``verified``, and their conversion to ids."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import column_or_1d

from mmpll.errors import InputError, format_truncated_list
from mmpll.estimator.annotations import Annotations
from mmpll.estimator.votes import SparseVotes

_COLLECTIONS = (set, frozenset, list, tuple, np.ndarray, range)


class LabelSets(NamedTuple):
    """Sets of labels, before the labels are matched to the classes.

    Attributes:
        mask: (sets, len(labels)) boolean matrix.
        labels: The label of each column.
        is_positional: Whether the labels are only the column indices of a boolean mask.
    """

    mask: sparse.csr_array
    labels: list[Any]
    is_positional: bool = False

    def align_mask(self, classes: np.ndarray) -> 'LabelSets':
        """Name a mask's columns after ``classes``, if it has one unnamed column for each."""
        is_aligned = self.is_positional and len(self.labels) == len(classes)
        return LabelSets(self.mask, classes.tolist()) if is_aligned else self

    def to_class_mask(self, classes: Sequence[Any], name: str) -> sparse.csr_array:
        """Return the (sets, C) mask.

        Raises:
            InputError: If the argument ``name`` has a label that is not a class.
        """
        class_ids = {label: index for index, label in enumerate(classes)}
        if unknown := [repr(label) for label in self.labels if label not in class_ids]:
            raise InputError(
                f'`{name}` has labels that are not classes: {format_truncated_list(unknown)}. '
                f'The classes are {format_truncated_list(list(map(repr, classes)), 12)}.'
            )
        columns = np.array([class_ids[label] for label in self.labels], dtype=np.int64)
        entries = np.ones(len(columns), bool), (np.arange(len(columns)), columns)
        return self.mask @ sparse.csr_array(entries, shape=(len(columns), len(classes)))


class Supervision(NamedTuple):
    """The validated arguments ``y``, ``votes`` and ``verified`` of N rows.

    Attributes:
        row_sets: The N sets of ``y``, which are empty where it has no label.
        vote_sets: The set of each of V votes.
        vote_rows: (V,) row index of each vote.
        vote_annotators: (V,) indices into ``annotators``.
        annotators: The annotators' names.
        is_verified: (N,) mask of the rows whose ``y`` is certain.
    """

    row_sets: LabelSets
    vote_sets: LabelSets
    vote_rows: np.ndarray
    vote_annotators: np.ndarray
    annotators: list[Hashable]
    is_verified: np.ndarray

    def list_labels(self) -> list[Any]:
        """Return the labels of ``y`` and of the votes, which may repeat."""
        return self.row_sets.labels + self.vote_sets.labels

    def align_mask(self, classes: np.ndarray) -> 'Supervision':
        """Apply ``LabelSets.align_mask`` to ``y``."""
        return self._replace(row_sets=self.row_sets.align_mask(classes))

    def infer_classes(self) -> np.ndarray:
        """Return the sorted distinct labels.

        Raises:
            InputError: If they mix types, or look like a misread format.
        """
        labels = set(self.list_labels())
        try:
            classes = sorted(labels)
        except TypeError:
            type_names = sorted({type(label).__name__ for label in labels})
            raise InputError(
                f'The labels mix the types {" and ".join(type_names)}. Use one type. The classes '
                'of a boolean mask are its column indices.'
            ) from None
        for label in classes:
            if isinstance(label, str) and label[:2] in ("['", '["', "{'"):
                raise InputError(
                    f'The label {label!r} is the text of a collection. Parse such cells, for '
                    'example with ast.literal_eval.'
                )
            if isinstance(label, str) and '|' in label and labels & set(label.split('|')):
                raise InputError(
                    f'The label {label!r} looks like a candidate set. Give it as a collection, '
                    f'such as {label.split("|")!r}.'
                )
        if {-1, 0} <= labels and -2 not in labels:
            raise InputError(
                'The label -1 occurs beside classes that are numbered from 0. Use NaN or None for '
                'a missing label, or renumber the classes.'
            )
        return np.array(classes)

    def to_annotations(self, classes: Sequence[Any]) -> Annotations:
        """Return the annotations over ``classes``.

        Raises:
            InputError: If a label is not a class, a verified row has no label, or no row
                excludes a class.
        """
        row_sets = self.row_sets.to_class_mask(classes, 'y')
        vote_sets = self.vote_sets.to_class_mask(classes, 'votes')
        if rows := np.flatnonzero(self.is_verified & (np.diff(row_sets.indptr) == 0)).tolist():
            raise InputError(
                f'`verified` marks rows that have no label in `y`: {format_truncated_list(rows)}. '
                'Give the verified labels in `y`, with None in the rows that have only votes.'
            )
        verified = sparse.diags_array(self.is_verified, dtype=bool, format='csr') @ row_sets
        rows_with_y, annotator_count = np.flatnonzero(~self.is_verified), len(self.annotators)
        annotations = Annotations.create(
            np.concatenate([self.vote_rows, rows_with_y]),
            np.pad(self.vote_annotators, (0, len(rows_with_y)), constant_values=annotator_count),
            sparse.vstack([vote_sets, row_sets[rows_with_y]], format='csr'),
            verified,
            annotator_count,
        )
        if not len(annotations.rows) and not self.is_verified.any():
            raise InputError('Every row is unlabelled or allows every class. Label some rows.')
        return annotations


def parse_supervision(row_count: int, y: Any, votes: Any, verified: Any) -> Supervision:
    """Validate the arguments that ``PartialLabelClassifier.fit`` describes.

    Raises:
        InputError: If an argument is invalid, or both ``y`` and ``votes`` are None.
    """
    if y is None and votes is None:
        raise InputError(
            'This call requires y to be passed, but the target y is None. Give `y` or `votes`.'
        )
    row_sets = parse_label_sets([None] * row_count if y is None else y, 'y', row_count)
    if not isinstance(votes, SparseVotes):
        votes = _convert_votes(np.empty((row_count, 0)) if votes is None else votes)
    _check_row_count('votes', len(votes), row_count)
    entries = votes.entries.tocoo()
    vote_sets = _parse_cells((votes.labels[entry - 1] for entry in entries.data.tolist()), 'votes')
    is_verified = np.zeros(row_count, bool) if verified is None else np.asarray(verified)
    if is_verified.dtype != bool or is_verified.shape != (row_count,):
        raise InputError(
            f'`verified` must be a boolean mask of shape ({row_count},), but has the type '
            f'{is_verified.dtype} and the shape {is_verified.shape}. Convert 0 and 1 with '
            '`.astype(bool)`, and row indices with np.isin.'
        )
    return Supervision(row_sets, vote_sets, entries.row, entries.col, votes.annotators, is_verified)


def parse_label_sets(values: Any, name: str, row_count: int) -> LabelSets:
    """Parse a boolean mask, or one label or collection of labels per row.

    Raises:
        InputError: If ``values``, the argument called ``name``, is invalid.
    """
    columns = getattr(values, 'columns', None)
    if not sparse.issparse(values):
        try:
            # Without `object`, NumPy would convert NaN or a number beside a string to a string.
            values = np.asarray(values, dtype=None if hasattr(values, '__array__') else object)
        except ValueError as error:
            raise InputError(f'`{name}` must have one entry per row: {error}') from error
        if values.dtype == object and values.size and all(map(_is_boolean, values.flat)):
            values = values.astype(bool)
    if values.ndim not in (1, 2):
        raise InputError(
            f'`{name}` must be a list or array with one entry per row, but has the shape '
            f'{values.shape}.'
        )
    _check_row_count(name, values.shape[0], row_count)
    if values.ndim == 2 and values.dtype == bool:
        labels = list(range(values.shape[1]) if columns is None else columns)
        return LabelSets(sparse.csr_array(values) > 0, labels, is_positional=columns is None)
    if values.ndim == 2 and values.shape[1] == 1:
        values = column_or_1d(values, warn=True)
    elif sparse.issparse(values) or (values.ndim == 2 and _is_binary(values)):
        raise InputError(
            f'`{name}` is a matrix, but not a boolean one. If it is a candidate mask, convert it '
            'with `.astype(bool)`. If it lists labels, give one set of labels per row.'
        )
    _check_is_not_other_table(values, name)
    return _parse_cells(values.tolist(), name)


def parse_group_ids(groups: Any, row_count: int) -> np.ndarray:
    """Return each row's group as an id from 0. A row without a group name is its own group.

    Raises:
        InputError: If ``groups`` does not have one name per row, or all rows are in one group.
    """
    if groups is None:
        return np.arange(row_count)
    names = np.asarray(groups, dtype=object)
    if names.shape != (row_count,):
        raise InputError(f'`groups` must have the shape ({row_count},), not {names.shape}.')
    ids: dict[Any, int] = {}
    keys = (object() if _is_missing(name) else name for name in names.tolist())
    group_ids = np.array([ids.setdefault(key, len(ids)) for key in keys])
    if len(ids) == 1:
        raise InputError('`groups` puts all rows in one group, which cannot be held out. Omit it.')
    return group_ids


def _is_boolean(value: object) -> bool:
    return isinstance(value, bool | np.bool_)


def _is_binary(values: np.ndarray) -> bool:
    return all(
        isinstance(value, int | float | np.number) and value in (0, 1) for value in values.flat
    )


def _check_is_not_other_table(table: np.ndarray, name: str) -> None:
    """Reject an integer table of vote counts, or one whose first column is a row index."""
    if table.ndim != 2 or table.dtype.kind not in 'iu' or table.shape[1] < 2 or len(table) < 20:
        return
    if np.ptp(table.sum(axis=1)) == 0:
        raise InputError(
            f'Every row of `{name}` has the same sum, so it seems to contain vote counts. Give '
            '`votes` the labels themselves: [np.arange(len(row)).repeat(row) for row in counts].'
        )
    if (np.diff(table[:, 0]) == 1).all() and (table[:, 0] != table[:, 1]).mean() > 0.5:
        raise InputError(
            f'The first column of `{name}` seems to be a row index. For a table with one line per '
            'vote, use mmpll.SparseVotes.from_long_table.'
        )


def _check_row_count(name: str, count: int, row_count: int) -> None:
    if count != row_count:
        raise InputError(
            f'Found inconsistent numbers of samples: `{name}` has {count:,} rows, but '
            f'{row_count:,} are expected.'
        )


def _convert_votes(votes: Any) -> SparseVotes:
    table = np.asarray(votes, dtype=None if hasattr(votes, '__array__') else object)
    if table.ndim != 2 or table.dtype == bool:
        raise InputError(
            '`votes` must be a (rows, annotators) table of labels or an `mmpll.SparseVotes`, but '
            f'has the type {table.dtype} and the shape {table.shape}. One annotator is one column.'
        )
    _check_is_not_other_table(table, 'votes')
    rows, columns = np.nonzero(
        ~np.isnan(table) if table.dtype.kind == 'f' else np.ones(table.shape)
    )
    entries = sparse.csr_array((np.arange(1, len(rows) + 1), (rows, columns)), shape=table.shape)
    annotators = list(getattr(votes, 'columns', range(table.shape[1])))
    return SparseVotes(entries, annotators, table[rows, columns].tolist())


def _parse_cells(cells: Iterable[Any], name: str) -> LabelSets:
    """Parse cells that each contain one label, a collection of labels or a missing value."""
    columns: dict[Any, int] = {}
    sets = [
        {
            columns.setdefault(label, len(columns))
            for label in (cell if isinstance(cell, _COLLECTIONS) else [cell])
            if not _is_missing(label)
        }
        for cell in cells
    ]
    indices = np.fromiter(chain.from_iterable(sets), np.int64)
    offsets = np.cumsum([0, *map(len, sets)])
    shape = len(sets), len(columns)
    mask = sparse.csr_array((np.ones(len(indices), bool), indices, offsets), shape=shape)
    return LabelSets(mask, [_normalize_label(label, name) for label in columns])


def _is_missing(label: Any) -> bool:
    # pandas.NA is recognized by name, because pandas is not a dependency.
    return label is None or type(label).__name__ == 'NAType' or label != label or label == ''


def _normalize_label(label: Any, name: str) -> Any:
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, float) and label.is_integer():
        return int(label)  # NaN converts a column of integers to floats.
    if not isinstance(label, str | int):
        raise InputError(
            f'Unknown label type: `{name}` contains {label!r}. Labels must be strings or integers, '
            'not continuous values.'
        )
    return label
