"""Read labels in any supported format."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmpll.errors import InputError, format_truncated_list
from mmpll.labels.answers import RawAnnotations
from mmpll.labels.classes import given_classes, infer_classes
from mmpll.labels.corrections import check_new_classes, corrected_samples
from mmpll.labels.formats import read_annotations
from mmpll.labels.formats.folders import is_folder
from mmpll.labels.hierarchy import hierarchy_of
from mmpll.labels.layout import Layout
from mmpll.labels.locate import locate
from mmpll.labels.merging import SKIPPED, merge
from mmpll.labels.text import casefold_name, make_file_error, normalize_name, parse_integer
from mmpll.labels.types import Labels
from mmpll.labels.vocabulary import Vocabulary


def read_labels(
    path: str | Path,
    images: str | Path | None = None,
    *,
    hierarchy: str | Path | None = None,
    classes: str | Path | Sequence[str] | None = None,
    corrections: str | Path | None = None,
    **layout: Any,
) -> Labels:
    """Read a label file, or a directory with one subdirectory per class.

    The format is detected from the suffix and the content; ``docs/labels.md`` lists the
    formats. Image files are not opened: use ``audit`` to validate them.

    Args:
        path: The label file or directory.
        images: The directory that image paths are relative to. Defaults to the label file's
            directory, or to ``path`` if that is a directory.
        hierarchy: A file that maps coarse names to classes. Defaults to the hierarchy in the
            label file, if any.
        classes: The class names in id order, or a file with one name per line. By default
            they are inferred from the labels.
        corrections: A label file or a run's ``review.csv``. Its rows replace the candidates
            and votes of the same images.
        **layout: Fields of ``Layout``, for a file whose layout is ambiguous.

    Returns:
        The samples, classes and candidate sets, with any votes, groups and features.

    Raises:
        InputError: If a file cannot be read or has invalid rows. Errors in rows are collected
            and reported together.

    Example:
        >>> import tempfile
        >>> from mmpll.labels import write_csv
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = f'{directory}/labels.csv'
        ...     rows = [['a.jpg', 'fox|wolf'], ['b.jpg', 'owl']]
        ...     write_csv(path, ['image', 'candidates'], rows)
        ...     labels = read_labels(path)
        >>> labels.images, labels.classes
        (['a.jpg', 'b.jpg'], ['fox', 'owl', 'wolf'])
        >>> labels.mask().tolist()
        [[True, False, True], [False, True, False]]
    """
    labels, problems = read_labels_with_errors(
        Path(path), images, hierarchy, classes, corrections, Layout(**layout)
    )
    if problems:
        raise InputError('\n'.join(problems))
    return labels


def read_labels_with_errors(
    path: Path,
    images: str | Path | None,
    hierarchy: str | Path | None,
    classes: str | Path | Sequence[str] | None,
    corrections: str | Path | None,
    layout: Layout,
) -> tuple[Labels, list[str]]:
    """Read labels like ``read_labels``, but return errors in rows instead of raising them.

    The arguments are those of ``read_labels``, with the layout options in a ``Layout``.

    Returns:
        The labels, and one message per error category. If there are errors, the labels omit
        the invalid rows and are suitable only for further validation.

    Raises:
        InputError: If a whole file is unreadable, ``images`` is not a directory, or no row
            names a class.
    """
    answers = read_annotations(path, layout)
    folder = path if is_folder(path) else path.parent
    root = folder if images is None else Path(images)
    if not is_folder(root):
        raise InputError(f'{root} is not a directory. Set `images` to the image directory.')
    sample_of: dict[str, int] = {}
    paths = _paths(answers, root, folder)
    sample_of_key = np.array([sample_of.setdefault(image, len(sample_of)) for image in paths])
    places = answers.key_places[np.unique(sample_of_key, return_index=True)[1]]
    groups = _groups(answers, sample_of_key, len(sample_of))

    fixes, fixed = RawAnnotations(path), np.empty(0, dtype=np.int64)
    replaced_sample_of_key = np.full_like(sample_of_key, SKIPPED)
    if corrections is not None:
        fixes = read_annotations(Path(corrections), Layout(separator=layout.separator))
        fixes.by_index, fixes.one_row_each = answers.by_index, len(fixes.annotators) == 1
        fixed = corrected_samples(fixes, _paths(fixes, root, folder), sample_of)
        is_replaced = np.isin(sample_of_key, fixed)
        replaced_sample_of_key[is_replaced] = sample_of_key[is_replaced]
        sample_of_key[is_replaced] = SKIPPED
        answers.notes.append(f'Images corrected by {corrections}: {len(set(fixed.tolist())):,}.')

    tree = hierarchy_of(answers, hierarchy)
    if classes is None:
        terms = answers.terms_in(sample_of_key[answers.key] != SKIPPED)
        names = infer_classes([(answers, terms), (fixes, fixes.terms_in())], tree)
        check_new_classes(fixes, answers, names, tree)
    else:
        names = given_classes(classes)
    if not names:
        answers.raise_problems()
        way_out = 'A review list goes to `corrections`.' if answers.may_be_empty else ''
        raise make_file_error(path, ['no row names a class.'], way_out or 'Check `label_column`.')
    _note_spellings(answers, names)
    vocabulary = Vocabulary(names, tree)
    sets, votes = merge(answers, sample_of_key, len(sample_of), vocabulary)
    replaced_sets = replaced_votes = None
    if len(fixes):
        # A correction overrides any error in the rows that it replaces.
        replaced_sets, replaced_votes = merge(
            answers.with_discarded_messages(), replaced_sample_of_key, len(sample_of), vocabulary
        )
        chosen = fixed[fixed != SKIPPED]
        sets[chosen] = merge(fixes, fixed, len(sample_of), vocabulary)[0][chosen]

    labels = Labels(
        path,
        root,
        list(sample_of),
        names,
        sets,
        groups=groups,
        votes=votes,
        features=answers.features,
        by_index=answers.by_index,
        format=answers.format,
        unit=answers.unit,
        source_positions=places,
        corrected=fixed[fixed != SKIPPED].tolist(),
        replaced_sets=replaced_sets,
        replaced_votes=replaced_votes,
        notes=answers.notes + [f'{fixes.path}: {note}' for note in fixes.notes],
    )
    return labels, answers.problems() + fixes.problems()


def _paths(answers: RawAnnotations, root: Path, label_folder: Path) -> list[str]:
    if not answers.by_index:
        paths, doubts = locate(answers.keys, root, label_folder)
        for number, doubt in doubts.items():
            way_out = 'Use paths relative to the image directory, or set `images`.'
            answers.add_error(answers.key_places[number], f': {doubt}', way_out)
        return paths
    indices = []
    for number, key in enumerate(answers.keys):
        if (index := parse_integer(key)) is None:
            way_out = 'Number the samples from 0, or name the column "image".'
            answers.add_error(answers.key_places[number], f': {key!r} is not an index.', way_out)
        indices.append(key if index is None else str(index))
    return indices


def _groups(answers: RawAnnotations, sample_of_key: np.ndarray, count: int) -> list[str] | None:
    if answers.groups is None:
        return None
    groups, samples = [''] * count, sample_of_key.tolist()
    for key, group in answers.groups.items():
        if groups[samples[key]] not in ('', group):
            problem = f'moves its image from the group {groups[samples[key]]!r} to {group!r}.'
            answers.add_error(answers.key_places[key], problem, 'Give each image one group.')
        groups[samples[key]] = group
    return groups


def _note_spellings(answers: RawAnnotations, classes: Sequence[str]) -> None:
    spellings = defaultdict(set)
    for term in answers.terms.keys() | set(classes):
        spellings[casefold_name(term)].add(normalize_name(term))
    merged = [
        f'{format_truncated_list(sorted(others))} as {name}'
        for name in classes
        if (others := spellings[casefold_name(name)] - {normalize_name(name)})
        and others.isdisjoint(classes)
    ]
    if merged:
        answers.notes.append(
            f'Letter case was ignored, to read {format_truncated_list(merged, 5, "; ")}.'
        )
