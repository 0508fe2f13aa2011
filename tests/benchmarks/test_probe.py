"""The linear probe benchmark, on a small untrained backbone."""

from pathlib import Path

import pytest

from benchmarks.cli import main
from benchmarks.speed.extraction import prepare_small_backbone
from mmpll.labels import write_csv

from support import write_image_directory


@pytest.mark.parametrize(
    ('comparison', 'columns'), [('precision', [0, 1, 2]), ('encoding', [0, 2, 3])]
)
def test_identical_features_have_equal_accuracy(comparison, columns, capsys):
    names = [name for name, _ in write_image_directory('photos/train', 20)]
    rows = [(name, Path(name).parent.name, 'train') for name in names]
    write_csv(
        Path('photos/truth.csv'), ['image', 'label', 'split'], [*rows, ('no.png', '', 'test')]
    )
    main(['probe', comparison, 'photos', '--backbone', prepare_small_backbone(), '--image-size=32'])
    _, name, *cells = capsys.readouterr().out.splitlines()[-1].split('|')
    assert name.strip() == 'photos, 20 images, 32 px'
    assert len({float(cells[column]) for column in columns}) == 1
