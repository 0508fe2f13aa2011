"""``fit`` and ``predict`` on feature vectors, which are downsampled Fashion-MNIST images."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat

import mmpll
from mmpll import InputError
from mmpll.cli import main
from mmpll.datasets import Tabular
from mmpll.deploy.vector_files import read_vectors
from mmpll.engine.hooks import run_directory
from mmpll.fitting import engine_training, inputs
from mmpll.labels import read_csv, write_csv
from mmpll.runs import RunDirectory
from mmpll.runs.locking import LOCK_NAME

from support import load_fashion_mnist

SAMPLE_COUNT, FEATURE_DIM = 256, 49
TRAINING, UNSEEN = slice(SAMPLE_COUNT), slice(SAMPLE_COUNT, SAMPLE_COUNT + 60)


def load_vectors(rows=TRAINING):
    """Return the vectors and true labels of trousers, sneakers, bags and boots."""
    images, labels = load_fashion_mnist()
    class_mask = np.isin(labels, [1, 7, 8, 9])
    downsampled = (
        images[class_mask].reshape(-1, 7, 4, 7, 4).mean(axis=(2, 4)).reshape(-1, FEATURE_DIM)
    )
    return downsampled[rows], np.unique(labels[class_mask], return_inverse=True)[1][rows]


def write_mat(path='set.mat', rows=TRAINING, false_candidate_rate=0.3, **matrices):
    """Write a MATLAB label file, omitting the ``matrices`` that are None."""
    data, true_labels = load_vectors(rows)
    target = np.eye(4, dtype=bool)[true_labels].T
    partial = target | (np.random.default_rng(0).random(target.shape) < false_candidate_rate)
    matrices = {'data': data, 'partial_target': partial, 'target': target} | matrices
    savemat(path, {name: matrix for name, matrix in matrices.items() if matrix is not None})
    return path


def fit(out='run', **options):
    return mmpll.fit('set.mat', out=out, **{'epochs': 1} | options)


def parse_labels(rows):
    return np.array([int(row['label']) for row in rows])


@pytest.fixture(scope='module')
def run(tmp_path_factory):
    """A finished run, moved away from its label file, which is then deleted."""
    directory = tmp_path_factory.mktemp('vectors')
    source = write_mat(directory / 'set.mat')
    assert main(['fit', str(source), '--out', str(directory / 'run'), '--epochs', '6']) == 0
    source.unlink()
    return (directory / 'run').rename(directory / 'moved')


def test_fit_on_vectors_resolves_labels_and_reports_without_thumbnails(run):
    rows = read_csv(run / 'labels.csv')
    assert [row['image'] for row in rows] == [str(index) for index in range(SAMPLE_COUNT)]
    assert (parse_labels(rows) == load_vectors()[1]).mean() > 0.9
    assert not (run / 'thumbnails').exists()
    page = mmpll.report(run).read_text()
    prose = re.sub(r'<(script|style).*?</\1>|<[^>]*>', '', page, flags=re.DOTALL)
    assert f'{SAMPLE_COUNT} samples' in prose and 'image' not in prose.lower()


def test_moved_run_retrains_from_its_copy_of_the_vectors(run):
    assert 'train/label_accuracy' not in mmpll.train(run / 'config.py', 'again')
    assert (
        np.mean(
            [int(p.label) for p in mmpll.predict('again', run / 'inputs/vectors.npy')]
            == load_vectors()[1]
        )
        > 0.8
    )


def test_predictions_match_across_vector_formats_and_onnx(run):
    data, true_labels = load_vectors(UNSEEN)
    savemat('new.mat', {'data': data})
    savemat('turned.mat', {'data': data.T})
    np.save('new.npy', data)
    np.savetxt('new.csv', data, delimiter=',')
    assert main(['predict', str(run), 'new.csv', '--out', 'out.csv']) == 0
    rows = read_csv('out.csv')
    assert [row['image'] for row in rows] == [str(index) for index in range(len(data))]
    assert (parse_labels(rows) == true_labels).mean() > 0.8
    confidence = [float(row['confidence']) for row in rows]
    for name in ('new.mat', 'turned.mat', 'new.npy'):
        assert [prediction.confidence for prediction in mmpll.predict(run, name)] == confidence
    np.save('one.npy', data[0])
    assert [prediction.label for prediction in mmpll.predict(run, 'one.npy')] == [rows[0]['label']]

    onnxruntime = pytest.importorskip('onnxruntime')
    session = onnxruntime.InferenceSession(mmpll.export(run), providers=['CPUExecutionProvider'])
    (probabilities,) = session.run(None, {'vectors': data.astype(np.float32)})
    assert probabilities.max(axis=1) == pytest.approx(confidence, abs=1e-3)


@pytest.mark.parametrize(
    ('name', 'content', 'message'),
    [
        ('a.npy', np.zeros((3, 48)), r'\(3, 48\).*rows of 49 numbers'),
        ('a.npy', np.zeros((3, 7, 7)), 'rows of 49 numbers'),
        (
            'a.npy',
            np.array([[0], [np.nan], [1e60]]).repeat(FEATURE_DIM, 1),
            'not finite in row 1, 2',
        ),
        ('a.npy', np.array([{}]), 'only real numbers'),
        ('a.npy', np.full((1, FEATURE_DIM), 1j), 'only real numbers'),
        ('a.csv', '0,1,2\n5,6,7\n', 'line 1 is ambiguous: it may be a vector or column indices'),
        ('a.csv', 'NA,NA\n1,2\n', "line 1 contains 'NA'"),
        ('a.csv', '1,2\n#N/A,3\n', "line 2 contains '#N/A'"),
        ('a.csv', '', 'no vectors'),
        ('a.mat', {'x': np.zeros((3, FEATURE_DIM))}, 'no matrix "data"'),
        ('a.png', '', 'takes feature vectors'),
    ],
)
def test_predict_with_invalid_vector_file_names_file_and_error(run, name, content, message):
    if isinstance(content, str):
        Path(name).write_text(content)
    else:
        (savemat if isinstance(content, dict) else np.save)(name, content)
    with pytest.raises(InputError, match=message) as raised:
        mmpll.predict(run, name)
    assert name in str(raised.value)


@pytest.mark.parametrize(
    'text', ['1.5,2\n3,4', 'Title\n\nheight;width\n1.5;2;\n;;\n3;4;\n', '1.5\t2\r\n \r\n"3"\t4\r\n']
)
def test_read_vectors_accepts_csv_dialects(text):
    Path('a.csv').write_text(text)
    assert read_vectors(Path('a.csv'), 2).vectors.tolist() == [[1.5, 2], [3, 4]]


def test_fit_on_vectors_ignores_true_labels():
    results = []
    for index, target in enumerate([{}, {'target': np.ones((5, 5))}, {'target': None}]):
        write_mat(**target)
        fit(f'run{index}')
        files = [*sorted(Path(f'run{index}/inputs').iterdir()), Path(f'run{index}/labels.csv')]
        results.append([path.read_bytes() for path in files if path.name != LOCK_NAME])
    assert results[0] == results[1] == results[2]


def test_fit_linear_backbone_accepts_class_names_method_and_validation():
    names = ['trouser', 'sneaker', 'bag', 'boot']
    write_mat()
    validation = write_mat('true.mat', UNSEEN, false_candidate_rate=0)
    metrics = fit(backbone='linear', method='nepll', classes=names, validation=validation, epochs=4)
    assert metrics['validation/accuracy'] > 70
    is_correct = [row['label'] for row in read_csv('run/labels.csv')] == np.take(
        names, load_vectors()[1]
    )
    assert is_correct.mean() > 0.8
    state_dict = torch.load('run/export/model.pth')['state_dict']
    assert {tuple(weight.shape) for weight in state_dict.values()} == {(4, FEATURE_DIM), (4,)}


def test_corrections_identify_vectors_by_index(run):
    review = read_csv(run / 'review.csv')
    corrected_row = review[0] | {'correction': review[0]['alternative']}
    write_csv(
        'review.csv', list(corrected_row), [row.values() for row in [corrected_row, *review[1:]]]
    )
    write_mat()
    fit(corrections='review.csv')
    row = read_csv('run/labels.csv')[int(corrected_row['image'])]
    assert (row['label'], row['confidence']) == (corrected_row['correction'], '1.0')


def test_fit_resume_rejects_changed_vectors_or_method_file():
    Path('mine.py').write_text("model = dict(method=dict(type='PRODEN'))")
    write_mat()
    metrics = fit(method='mine.py')
    Path('run/folds/3.npy').unlink()
    assert fit(method='mine.py', resume=True) == metrics
    write_mat(data=load_vectors()[0] + 1)
    with pytest.raises(InputError, match='have changed'):
        fit(method='mine.py', resume=True)
    write_mat()
    Path('mine.py').write_text("model = dict(method=dict(type='CC'))")
    with pytest.raises(InputError, match='have changed'):
        fit(method='mine.py', resume=True)


def test_concurrent_fit_is_rejected_while_folds_train(monkeypatch):
    monkeypatch.setattr(run_directory, '_LOCK_TIMEOUT_SECONDS', 0.1)
    train, errors = engine_training._train, []

    def train_with_concurrent_fit(*arguments):
        monkeypatch.setattr(engine_training, '_train', train)
        with ThreadPoolExecutor() as pool:
            errors.append(pool.submit(fit, method='cc', resume=True).exception())
        return train(*arguments)

    monkeypatch.setattr(engine_training, '_train', train_with_concurrent_fit)
    write_mat()
    assert fit(method='cc') == json.loads(Path('run/metrics.json').read_text())
    assert 'Another fit is running' in str(errors[0])


def test_output_directory_check_accepts_lock_file_but_rejects_user_inputs():
    Path('run/inputs').mkdir(parents=True)
    Path('run/inputs', LOCK_NAME).touch()
    inputs.check_output_directory(RunDirectory('run'), resume=False)
    Path('run/inputs/candidates.csv').touch()
    with pytest.raises(InputError, match='is not empty'):
        inputs.check_output_directory(RunDirectory('run'), resume=False)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'image_size': 32}, '`image_size` is for images'),
        ({'freeze': True}, '`freeze=True` is for images'),
        ({'freeze': False}, '`freeze=False` is for images'),
        ({'images': '.'}, '`images` is for images'),
        ({'backbone': 'small-cnn'}, '`backbone=.small-cnn.` .* mlp or linear'),
        ({'validation': 'set.mat'}, 'each sample one true label'),
        ({'validation': 'narrow.mat'}, 'vectors of dimension 49'),
        ({'validation': 'seen.mat'}, 'in both set.mat and seen.mat'),
    ],
)
def test_fit_on_vectors_with_invalid_option_raises_before_writing(options, message):
    write_mat()
    write_mat('narrow.mat', UNSEEN, false_candidate_rate=0, data=load_vectors(UNSEEN)[0][:, 1:])
    write_mat('seen.mat', slice(20), false_candidate_rate=0)
    with pytest.raises(InputError, match=message):
        fit(**options)
    assert not Path('run').exists()


@pytest.mark.parametrize('load_dataset', [fit, lambda: Tabular('set.mat')], ids=['fit', 'config'])
def test_training_with_non_finite_vector_reports_sample_index(load_dataset):
    data = load_vectors()[0]
    data[7, 3] = np.nan
    write_mat(data=data)
    with pytest.raises(InputError, match=r'(?s)set\.mat.*not finite.*sample 7'):
        load_dataset()
