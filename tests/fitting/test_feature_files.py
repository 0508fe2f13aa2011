"""``fit`` with a label file and a separate file of feature vectors."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mmpll
from mmpll import InputError
from mmpll.cli import main
from mmpll.labels import read_csv, write_csv

from estimator_data import make_clusters, sample_votes

FEATURES, TRUE_IDS, _ = make_clusters([40] * 4)
CLASSES = np.array(['fox', 'owl', 'seal', 'wolf'])
TRUE_LABELS = CLASSES[TRUE_IDS].tolist()
IMAGES = [f'day{index % 2}/{index // 2}.jpg' for index in range(160)]


@pytest.fixture(autouse=True)
def _feature_file(_isolated_environment):
    np.save('x.npy', FEATURES)


def write_labels(cells=TRUE_LABELS, images=IMAGES):
    write_csv('labels.csv', ['image', 'candidates'], zip(images, cells, strict=True))


def fit(out='run', features='x.npy', **options):
    return mmpll.fit('labels.csv', out=out, features=features, epochs=2, **options)


def read_summary(run='run'):
    return json.loads(Path(run, 'summary.json').read_text())


def test_every_feature_format_gives_the_same_labels():
    write_labels([label if index % 2 else '' for index, label in enumerate(TRUE_LABELS)])
    assert main(['fit', 'labels.csv', '--features', 'x.npy', '--out', 'run', '--epochs', '2']) == 0
    expected = read_csv('run/labels.csv')
    assert [(row['image'], row['label']) for row in expected] == [
        *zip(IMAGES, TRUE_LABELS, strict=True)
    ]
    names, vectors = [f'photos/{image}' for image in IMAGES[::-1]], FEATURES[::-1]
    np.savez('named.npz', features=vectors, images=names)
    np.savez('unnamed.npz', FEATURES)
    pd.DataFrame({'id': range(160), 'image': names, 'vector': list(vectors)}).to_parquet(
        'lists.parquet'
    )
    pd.DataFrame(vectors, index=pd.Index(names, name='image')).add_prefix('f').to_parquet(
        'wide.parquet'
    )
    for name in ('named.npz', 'unnamed.npz', 'lists.parquet', 'wide.parquet'):
        fit(f'run-{name}', name)
        assert read_csv(f'run-{name}/labels.csv') == expected
    assert [p.image for p in mmpll.predict('run', 'wide.parquet')] == names


def test_index_column_selects_the_feature_rows_for_a_method_of_the_engine():
    rows = list(enumerate(TRUE_LABELS))[:30:-1]
    write_csv('labels.csv', ['index', 'candidates'], rows)
    fit(method='cc', backbone='linear')
    assert np.array_equal(np.load('run/inputs/vectors.npy'), FEATURES[:30:-1].astype(np.float32))
    assert [(int(row['image']), row['label']) for row in read_csv('run/labels.csv')] == rows


@pytest.mark.parametrize(
    ('arrays', 'message'),
    [
        ({'features': FEATURES[1:]}, '159 unnamed rows of x.npz cannot be matched to the 160'),
        (
            {'features': FEATURES[1:], 'images': IMAGES[1:]},
            r'exactly one row.*day0/0.jpg \(line 2\)',
        ),
        ({'features': FEATURES[::2], 'images': [f'{i}.jpg' for i in range(80)]}, 'exactly one row'),
        ({'features': FEATURES, 'images': IMAGES[1:]}, '160 vectors, but 159 image names'),
        ({'a': FEATURES, 'b': FEATURES}, 'no array "features", but a, b'),
        ({'features': FEATURES * np.nan}, 'not finite in row 0'),
    ],
)
def test_mismatched_feature_file_is_rejected_before_writing(arrays, message):
    write_labels()
    np.savez('x.npz', **arrays)
    with pytest.raises(InputError, match=message):
        fit(features='x.npz')
    assert not Path('run').exists()


def test_parquet_file_with_an_integer_column_is_rejected():
    write_labels()
    pd.DataFrame(FEATURES).add_prefix('f').assign(label=TRUE_IDS).to_parquet('x.parquet')
    with pytest.raises(InputError, match="not floating-point: 'label'"):
        fit(features='x.parquet')


def test_unlabelled_samples_do_not_count_as_held_out_hits():
    shuffled = np.random.default_rng(0).permutation(TRUE_LABELS).tolist()
    write_labels([label if index < 60 else '' for index, label in enumerate(shuffled)])
    rate = fit()['holdout/covering_rate']
    predictions = CLASSES[np.load('run/folds/held_out.npy').argmax(axis=1)]
    assert rate == pytest.approx(100 * (predictions == shuffled)[:60].mean(), abs=2) and rate < 60


def test_corrected_samples_keep_their_votes_and_score_the_annotators():
    votes = sample_votes(TRUE_IDS, [1, 0.6], np.random.default_rng(1))
    rows = [
        (image, annotator, CLASSES[vote])
        for image, row in zip(IMAGES, votes, strict=True)
        for annotator, vote in zip(['good', 'poor'], row, strict=True)
    ]
    rows += [(IMAGES[0], 'third', 'fox|wolf'), (IMAGES[1], 'third', 'wolff')]
    write_csv('labels.csv', ['image', 'annotator', 'label'], rows)
    corrected = sorted({0, 1, *np.flatnonzero(votes[:, 1] != TRUE_IDS).tolist()})
    write_csv(
        'fixes.csv', ['image', 'candidates'], [(IMAGES[i], TRUE_LABELS[i]) for i in corrected]
    )
    fit(corrections='fixes.csv')
    summary = read_summary()
    assert summary['classes'] == CLASSES.tolist()
    poor = next(entry for entry in summary['annotators'] if entry['name'] == 'poor')
    assert poor['answers'] == 160
    assert poor['reliability'] == pytest.approx(100 * (votes[:, 1] == TRUE_IDS).mean(), abs=2)
    first = next(row for row in read_csv('run/review.csv') if row['image'] == IMAGES[0])
    assert 'fox|wolf (1)' in first['votes'].split(', ') and first['confidence'] == '1.0'


def test_fit_names_the_samples_that_would_identify_a_class(capsys):
    write_labels(['fox|wolf' if label in ('fox', 'wolf') else label for label in TRUE_LABELS])
    assert fit()['labels/settled'] == pytest.approx(50, abs=2)
    images = read_summary()['verify']
    assert {TRUE_LABELS[IMAGES.index(image)] for image in images} == {'fox', 'wolf'}
    for text in (capsys.readouterr().out, Path('run/report.html').read_text()):
        assert 'within fox|wolf' in text and images[0] in text
    rows = [(image, TRUE_LABELS[IMAGES.index(image)]) for image in images]
    write_csv('fixes.csv', ['image', 'candidates'], rows)
    fit('next', corrections='fixes.csv')
    assert [row['label'] for row in read_csv('next/labels.csv')] == TRUE_LABELS
