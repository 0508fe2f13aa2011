"""Readers for the feature vector files that ``fit`` and ``predict`` accept."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from itertools import dropwhile, zip_longest
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from mmpll.errors import InputError, format_truncated_list
from mmpll.labels.formats.matlab import read_features
from mmpll.labels.spreadsheet import iterate_csv_rows
from mmpll.labels.text import MISSING_VALUE_MARKERS, make_file_error, read_text

_NAME_COLUMN = 'image'


class VectorTable(NamedTuple):
    """The content of a vector file.

    Attributes:
        vectors: (N, D) feature vectors.
        names: The image path of each row, if the file has them.
    """

    vectors: np.ndarray
    names: list[str] | None = None


def _read_npy(path: Path) -> VectorTable:
    with path.open('rb') as file:
        return VectorTable(np.lib.format.read_array(file, allow_pickle=False))


def _read_npz(path: Path) -> VectorTable:
    with path.open('rb') as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        key = next(iter(arrays)) if len(arrays) == 1 else 'features'
        if key not in arrays:
            message = f'it has no array "features", but {format_truncated_list(list(arrays))}.'
            raise make_file_error(path, [message], 'Save it with np.savez(FILE, features=X).')
        names = list(map(str, arrays['images'])) if 'images' in arrays else None
        return VectorTable(arrays[key], names)


def _read_parquet(path: Path) -> VectorTable:
    """Read either the only column of lists, or all the columns except the names."""
    if not find_spec('pyarrow'):
        raise InputError(f'Reading {path} requires pyarrow: pip install pyarrow')
    from pyarrow import parquet, types

    table = parquet.read_table(path)
    names = (
        list(map(str, table[_NAME_COLUMN].to_pylist()))
        if _NAME_COLUMN in table.column_names
        else None
    )
    # pandas stores its index in columns with this prefix.
    fields = [
        field
        for field in table.schema
        if field.name != _NAME_COLUMN and not field.name.startswith('__index')
    ]
    if len(nested := [field for field in fields if types.is_nested(field.type)]) == 1:
        return VectorTable(np.stack(table[nested[0].name].to_numpy()), names)
    if invalid := [repr(field.name) for field in fields if not types.is_floating(field.type)]:
        message = f'these columns are not floating-point: {format_truncated_list(invalid)}.'
        hint = (
            f'Name the column of paths "{_NAME_COLUMN}", convert the features to floats, and drop '
            'the other columns.'
        )
        raise make_file_error(path, [message], hint)
    return VectorTable(np.column_stack([table[field.name].to_numpy() for field in fields]), names)


def _read_csv(path: Path) -> VectorTable:
    """Read a numeric table, skipping leading header rows and empty rows and columns."""
    lines = read_text(path, 'vector file').splitlines()
    last_line = next((text for text in reversed(lines) if text.strip()), '')
    delimiter = next((character for character in '\t;' if character in last_line), ',')
    rows = iterate_csv_rows(path, lines, delimiter)
    nonempty_rows = ((line_number, row) for line_number, row in rows if ''.join(row).strip())
    table = dict(dropwhile(lambda item: _is_header(item[1]), nonempty_rows))
    columns = [cells for cells in zip_longest(*table.values(), fillvalue='') if any(cells)]
    vectors = dict(zip(table, zip(*columns, strict=True), strict=True))
    for line_number, cells in vectors.items():
        if cells == tuple(map(str, range(max(3, len(cells))))) and line_number == min(vectors):
            message = f'line {line_number} is ambiguous: it may be a vector or column indices.'
            hint = 'Remove it if it is a header, or write it as 0.0,1.0,...'
            raise make_file_error(path, [message], hint)
        if invalid_cells := [cell for cell in cells if not _is_number(cell)]:
            message = f'line {line_number} contains {invalid_cells[0]!r}, which is not a number.'
            hint = 'Every cell must be a number, with "." as the decimal separator.'
            raise make_file_error(path, [message], hint)
    return VectorTable(np.array(list(vectors.values()), dtype=float))


def _is_header(row: list[str]) -> bool:
    """Return whether a row contains words and no numbers.

    Missing-value markers are not words, so a corrupted vector is not skipped as a header.
    """
    cells = [cell.strip() for cell in row if cell.strip()]
    has_words = any(cell[0].isalpha() and cell not in MISSING_VALUE_MARKERS for cell in cells)
    return has_words and not any(map(_is_number, cells))


def _is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


_READERS: dict[str, Callable[[Path], VectorTable]] = {
    '.mat': lambda path: VectorTable(read_features(path)),
    '.npy': _read_npy,
    '.npz': _read_npz,
    '.parquet': _read_parquet,
    '.csv': _read_csv,
}
VECTOR_SUFFIXES = tuple(_READERS)


def read_vectors(path: Path, feature_dim: int | None = None) -> VectorTable:
    """Read and validate a matrix of feature vectors.

    Args:
        path: A ``.mat``, ``.npy``, ``.npz``, ``.parquet`` or ``.csv`` file with one row per sample.
            With ``feature_dim``, the ``data`` matrix of a ``.mat`` file may be transposed.
        feature_dim: The expected number of features per sample. Defaults to any.

    Returns:
        An (N, feature_dim) float32 array of finite values, and any row names.

    Raises:
        InputError: If the file is missing, unreadable or empty, has another shape, or contains a
            value that is not a finite number.
    """
    vectors, names = _read_table(path)
    if path.suffix.lower() == '.mat' and vectors.shape[1] != feature_dim == len(vectors):
        vectors = vectors.T  # `fit` also accepts a transposed `data` matrix.
    if not vectors.size:
        raise make_file_error(path, ['it contains no vectors.'], 'Expected one row per sample.')
    if names is not None and len(names) != len(vectors):
        message = f'it has {len(vectors):,} vectors, but {len(names):,} image names.'
        raise make_file_error(path, [message], 'Expected one name per vector.')
    feature_dim = feature_dim or vectors.shape[-1]
    if vectors.shape[1:] != (feature_dim,):
        message = (
            f'its shape is {vectors.shape}, but the model expects rows of {feature_dim} numbers.'
        )
        hint = 'Use the features of the training file, in the same order.'
        raise make_file_error(path, [message], hint)
    if invalid_rows := np.flatnonzero(~np.isfinite(vectors).all(axis=1)).tolist():
        message = f'values are not finite in row {format_truncated_list(invalid_rows)} (0-based).'
        raise make_file_error(path, [message], 'Replace these values, or remove the rows.')
    return VectorTable(vectors, names)


def _read_table(path: Path) -> VectorTable:
    reader = _READERS.get(path.suffix.lower())
    if reader is None or not path.is_file():
        raise InputError(
            f'This model takes feature vectors, but there is no vector file at {path}. '
            f'The supported extensions are {", ".join(_READERS)}.'
        )
    try:
        # read_vectors reports empty files and overflows.
        with warnings.catch_warnings(action='ignore'):
            vectors, names = reader(path)
            vectors = vectors.astype(np.float32, casting='same_kind', copy=False)
            return VectorTable(np.atleast_2d(vectors), names)
    except InputError:
        raise
    except (BadZipFile, OSError, TypeError, ValueError) as error:
        hint = 'It must contain only real numbers, with one row per sample.'
        raise make_file_error(path, [f'it cannot be read ({error}).'], hint) from error
