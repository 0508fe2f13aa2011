"""What a label file says, before its names are matched to images and classes."""

import copy
from array import array
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import count
from pathlib import Path

import numpy as np

from mmpll.errors import InputError, format_truncated_list

PROBLEMS_SHOWN = 20
UNNAMED = 0


class RawAnnotations:
    """The entries of a label file, before they are matched to samples and classes.

    There is one entry per row, vote or annotation, which format readers append with ``add``.
    Strings are interned and entries store their ids, to limit memory use on large files.

    Attributes:
        keys: Maps each image path as written in the file, or each index, to its id.
        by_index: Whether ``keys`` are sample indices instead of image paths.
        terms: Maps each label term (class name, class id, coarse name, "not X") to its id.
        declared: The terms that the file declares as classes, even if no sample has them.
        whole: The terms that must not be split, even if they contain a comma.
        children: The class hierarchy that the file defines.
        one_row_each: Whether an image that is repeated with other candidates is an error.
        may_be_empty: Whether a file without entries is valid.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.format, self.unit = 'table', 'line'
        self.by_index = self.one_row_each = self.may_be_empty = False
        self.keys, self.terms, self.annotators = _numbering(), _numbering(), _numbering()
        self.annotators['']  # Takes the number UNNAMED.
        self.declared: list[str] = []
        self.whole: set[str] = set()
        self.children: dict[str, set[str]] = {}
        self.groups: dict[int, str] | None = None
        self.features: np.ndarray | None = None
        self.notes: list[str] = []
        self._problems: dict[str, list[str]] = {}
        self._entries, self._mentions = array('i'), array('i')

    def add(
        self, place: int, key: str, names: Iterable[str], annotator: str = '', group: str = ''
    ) -> None:
        number = self.keys[key]
        self._mentions.extend(map(self.terms.__getitem__, names))
        self._entries.extend((place, number, self.annotators[annotator], len(self._mentions)))
        if group:
            self.groups = self.groups or {}
            if self.groups.setdefault(number, group) != group:
                both = f'the groups {self.groups[number]!r} and {group!r}'
                self.add_error(place, f'puts {key!r} in {both}.', 'Give each image one group.')

    def only(self, entries: np.ndarray) -> 'RawAnnotations':
        """The entries marked true. Problems and notes still reach this object."""
        part = copy.copy(self)
        table = np.asarray(self._entries).reshape(-1, 4)
        lengths = np.diff(table[:, 3], prepend=0)
        kept = table[entries]
        kept[:, 3] = lengths[entries].cumsum()
        part._entries = array('i', kept.tobytes())
        part._mentions = array('i', self.mentions[entries.repeat(lengths)].tobytes())
        for cached in ('mentioned_in', 'key_places'):
            vars(part).pop(cached, None)
        return part

    def with_discarded_messages(self) -> 'RawAnnotations':
        """Return a view of the same entries, whose errors and notes do not reach this object."""
        view = copy.copy(self)
        view.notes, view._problems = [], {}
        return view

    def declare(self, classes: Iterable[str]) -> None:
        self.declared += classes
        self.whole.update(self.declared)

    def add_error(self, place: int | None, problem: str, way_out: str = '') -> None:
        """Record a validation error without raising, so that all errors are reported together."""
        where = '' if place is None else f'{self.unit} {place}' + ' ' * (problem[0] != ':')
        self._problems.setdefault(way_out, []).append(where + problem)

    def problems(self) -> list[str]:
        """A paragraph for each kind of problem."""
        return [
            f'{self.path}:\n  '
            + format_truncated_list(problems, PROBLEMS_SHOWN, separator='\n  ')
            + f'\n{way_out}'.rstrip()
            for way_out, problems in self._problems.items()
        ]

    def raise_problems(self) -> None:
        if self._problems:
            raise InputError('\n'.join(self.problems()))

    def __len__(self) -> int:
        return len(self._entries) // 4

    @property
    def place(self) -> np.ndarray:
        return np.asarray(self._entries)[0::4]

    @property
    def key(self) -> np.ndarray:
        return np.asarray(self._entries)[1::4]

    @property
    def annotator(self) -> np.ndarray:
        return np.asarray(self._entries)[2::4]

    @property
    def mentions(self) -> np.ndarray:
        """The term numbers of all the entries, one entry after another."""
        return np.asarray(self._mentions)

    @cached_property
    def mentioned_in(self) -> np.ndarray:
        """The entry that each of ``mentions`` belongs to."""
        lengths = np.diff(np.asarray(self._entries)[3::4], prepend=0)
        return np.repeat(np.arange(len(self), dtype=np.int32), lengths)

    @cached_property
    def key_places(self) -> np.ndarray:
        return self.place[np.unique(self.key, return_index=True)[1]]

    def places_of(self, term: str) -> str:
        entries = self.mentioned_in[self.mentions == self.terms.get(term, -1)]
        places = np.unique(self.place[entries]).tolist()
        return (
            f'{self.unit} {format_truncated_list(places, 3)}' if places else 'the list of classes'
        )

    def terms_in(self, entries: np.ndarray | None = None) -> list[str]:
        """Those that the chosen entries use, given as booleans, in first-seen order."""
        terms = list(self.terms)
        if entries is None:
            return terms
        return [terms[at] for at in np.unique(self.mentions[entries[self.mentioned_in]]).tolist()]


def _numbering() -> dict[str, int]:
    """Looking a text up gives it the next number."""
    return defaultdict(count().__next__)
