"""Validate labels and their image files."""

import hashlib
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mmpll.errors import format_truncated_list
from mmpll.labels import bits
from mmpll.labels.answers import PROBLEMS_SHOWN
from mmpll.labels.image_files import (
    IntensityRange,
    choose_intensity_range,
    inspect_images,
    loses_content,
)
from mmpll.labels.locate import ImageFolder
from mmpll.labels.name_similarity import group_by_normalized_name, is_placeholder, near_identical
from mmpll.labels.summary import summary
from mmpll.labels.types import Labels

_SPELL_ALIKE = 'They are read as different. If they are the same, spell them alike.'


@dataclass
class Audit:
    """The result of ``audit``. ``str(result)`` formats it as a report.

    Attributes:
        labels: The labels that were validated.
        summary: Lines with the format and statistics of the labels.
        errors: One message per category of error that prevents training.
        warnings: The reader's notes, then one message per category of warning.
        duplicates: The sample ids of each group of byte-identical image files.
        file_digests: The SHA-256 digest of each readable image file, in sample order.
        intensity_range: The values to scale to 0 and 255 in images of more than 8 bits, if any.
    """

    labels: Labels = field(repr=False)
    summary: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    duplicates: list[list[int]] = field(default_factory=list)
    file_digests: list[bytes] = field(default_factory=list, repr=False)
    intensity_range: IntensityRange | None = None

    def __str__(self) -> str:
        findings = [f'Warning: {warning}' for warning in self.warnings]
        findings += [f'Error: {error}' for error in self.errors]
        verdict = f'Errors: {len(self.errors)}. Warnings: {len(self.warnings)}.'
        report = '\n\n'.join(['\n'.join(self.summary), *findings, verdict])
        # File names and JSON can hold lone surrogates, which no terminal can print.
        return report.encode(errors='backslashreplace').decode()


def audit(labels: Labels, open_images: bool = True) -> Audit:
    """Validate the classes, names, feature vectors and image files of ``labels``.

    Args:
        labels: The result of ``read_labels``.
        open_images: Whether to check for missing, unreadable and duplicate image files.
            If false, the files need not exist. Defaults to True.

    Returns:
        The summary, errors and warnings. Validation errors are returned, not raised.
    """
    found = Audit(labels, warnings=list(labels.notes))
    found.summary = summary(labels, _check_classes(found))
    annotators = [] if labels.votes is None else labels.votes.annotators
    for kind, names in (('annotator', annotators), ('group', labels.groups or [])):
        alike = [
            format_truncated_list(list(map(repr, group)))
            for group in group_by_normalized_name(names)
        ]
        _report(found.warnings, f'Near-identical {kind} names', alike, _SPELL_ALIKE)
    if labels.features is not None:
        broken = np.flatnonzero(~np.isfinite(labels.features).all(axis=1))
        rows = [f'sample {sample}' for sample in broken]
        _report(found.errors, 'Features that are not finite', rows, 'Fill them in.')
    elif labels.by_index and open_images:
        found.warnings.append(
            'The file numbers its samples, so no images were checked. If the numbers are the '
            'names of files, give `image_column`.'
        )
    elif open_images:
        _check_images(found)
    return found


def _report(findings: list[str], title: str, items: Sequence[str], way_out: str) -> None:
    if items:
        listed = textwrap.indent(format_truncated_list(items, PROBLEMS_SHOWN, separator='\n'), '  ')
        findings.append(f'{title} ({len(items):,}):\n{listed}\n{way_out}')


def _check_classes(found: Audit) -> dict[str, int]:
    """Returns how many images have each class as a candidate, other than as "any class"."""
    labels = found.labels
    is_labelled = (labels.get_set_sizes() < len(labels.classes)) | (len(labels.classes) == 1)
    if votes := labels.votes:  # their union may be every class, and yet each one says something
        is_labelled[votes.sample[np.diff(votes.offsets) < len(labels.classes)]] = True
    counts, first_sample, by_pattern = {}, {}, defaultdict(list)
    columns = bits.columns(labels.sets, len(labels.classes))
    for name, column, voted in zip(labels.classes, columns, _votes_by_class(labels), strict=True):
        column &= is_labelled
        counts[name], first_sample[name] = int(np.count_nonzero(column)), int(column.argmax())
        if counts[name]:
            by_pattern[hashlib.sha256(np.packbits(column).tobytes() + voted).digest()].append(name)

    def described(name: str) -> str:
        if not counts[name]:
            return repr(name)
        return (
            f'{name!r} ({counts[name]:,}×, first at {labels.format_position(first_sample[name])})'
        )

    if len(labels.classes) < 2:
        found.errors.append(
            f'There is only one class, {labels.classes[0]!r}. A classifier needs two or more.'
        )
    elif not is_labelled.any():
        found.errors.append('Every image may be any class, so there is nothing to learn from.')
        return counts
    _report(
        found.warnings,
        'Near-identical class names',
        [
            format_truncated_list(list(map(described, group)))
            for group in near_identical(labels.classes)
        ],
        _SPELL_ALIKE,
    )
    _report(
        found.warnings,
        'Names that were read as classes, but may mean "no label"',
        [described(name) for name in labels.classes if is_placeholder(name)],
        'Leave the cell empty if any class is possible.',
    )
    _report(
        found.warnings,
        'Classes that always occur together, and so cannot be told apart',
        [
            format_truncated_list(list(map(described, group)))
            for group in by_pattern.values()
            if len(group) > 1
        ],
        'Merge them, or label some images with only one of them.',
    )
    _report(
        found.warnings,
        'Classes that no label names',
        [repr(name) for name, count in counts.items() if not count],
        'They cannot be learnt. Label some images, or leave them out with `classes`.',
    )
    return counts


def _votes_by_class(labels: Labels) -> list[bytes]:
    """For each class, which of the votes name it."""
    if not (votes := labels.votes):
        return [b''] * len(labels.classes)
    named_in = np.arange(len(votes.sample), dtype=np.int32).repeat(np.diff(votes.offsets))
    ends = np.bincount(votes.classes, minlength=len(labels.classes)).cumsum()
    in_order = named_in[votes.classes.argsort(kind='stable')]
    return [part.tobytes() for part in np.split(in_order, ends[:-1])]


def _check_images(found: Audit) -> None:
    labels, folder = found.labels, ImageFolder(found.labels.root)
    present: list[int] = []
    missing: list[int] = []
    for sample, image in enumerate(labels.images):
        (present if folder.has(image) else missing).append(sample)
    way_out = 'Set `images` to the base directory of the paths, or remove these rows.'
    if missing and (namesakes := folder.namesakes(labels.images[missing[0]])):
        way_out = f'There is a {labels.root / namesakes[0]}. {way_out}'
    title = f'Images missing from {labels.root}'
    _report(found.errors, title, list(map(labels.describe, missing)), way_out)

    unreadable, multi_page, intensity_ranges, by_digest = [], [], {}, defaultdict(list)
    results = inspect_images(labels.root, [labels.images[sample] for sample in present])
    for sample, result in zip(present, results, strict=True):
        if result.error:
            unreadable.append(f'{labels.describe(sample)}: {result.error}')
            continue
        by_digest[result.digest].append(sample)
        found.file_digests.append(result.digest)
        if result.page_count > 1:
            multi_page.append(f'{labels.describe(sample)}: {result.page_count:,} pages')
        if result.intensity_range:
            intensity_ranges[sample] = result.intensity_range
    way_out = 'Save them again as JPEG or PNG, or remove these rows.'
    _report(found.errors, 'Unreadable images', unreadable, way_out)
    way_out = 'Only the first page is used. Save each page that you need as its own file.'
    _report(found.warnings, 'Images with several pages or frames', multi_page, way_out)
    _check_intensity_ranges(found, intensity_ranges)

    found.duplicates = [samples for samples in by_digest.values() if len(samples) > 1]
    copies = [
        format_truncated_list(list(map(labels.describe, samples)), separator=' = ')
        + (
            ''
            if np.bitwise_and.reduce(labels.sets[samples]).any()
            else ', with no common candidate'
        )
        for samples in found.duplicates
    ]
    _report(found.warnings, 'Duplicate images', copies, 'Keep one of each, or they count twice.')


def _check_intensity_ranges(result: Audit, ranges: dict[int, IntensityRange]) -> None:
    result.intensity_range = choose_intensity_range(ranges.values())
    if result.intensity_range is None:
        return
    low, high = result.intensity_range
    result.summary.append(
        f'{len(ranges):,} images have more than 8 bits. The intensity range from {low:g} to '
        f'{high:g} is scaled to 8 bits.'
    )
    affected = [
        f'{result.labels.describe(sample)}: values from {bounds[0]:g} to {bounds[1]:g}'
        for sample, bounds in ranges.items()
        if loses_content(bounds, result.intensity_range)
    ]
    title = 'Images that this scaling saturates or leaves nearly uniform'
    _report(result.warnings, title, affected, 'Convert them to the scale of the other images.')
