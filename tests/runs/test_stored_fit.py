"""Backward compatibility with a ``fit`` run directory of the first release."""

import shutil
from pathlib import Path

import pytest
import torch

import mmpll
from mmpll import InputError
from mmpll.cli import main
from mmpll.deploy.predictor import Predictor
from mmpll.labels import read_csv, write_csv

from support import ROOT

STORED_DIRECTORY = ROOT / 'tests/stored/version-1'
FIT_OPTIONS = {'backbone': 'backbone.py', 'epochs': 6, 'image_size': 28, 'method': 'proden'}


@pytest.fixture(autouse=True)
def _stored_run_copy(_isolated_environment, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED_DIRECTORY, 'copy'))


def assert_matches_stored_csv(name, numeric_columns):
    """Compare ``numeric_columns`` with a tolerance, because rounding depends on the machine."""
    for row, stored_row in zip(read_csv(name), read_csv(STORED_DIRECTORY / name), strict=True):
        for column in numeric_columns:
            assert float(row.pop(column)) == pytest.approx(float(stored_row.pop(column)), abs=1e-3)
        assert row == stored_row


def test_predict_on_a_stored_run_matches_the_stored_predictions():
    Path('predictions.csv').unlink()
    assert main(['predict', 'fit', 'photos', '--out', 'predictions.csv']) == 0
    assert_matches_stored_csv('predictions.csv', ['confidence'])


def test_report_on_a_stored_run_includes_every_image():
    page = mmpll.report('fit').read_text()
    assert '18 images' in page and page.count('src="data:image/jpeg') == 18


def test_onnx_export_of_a_stored_run_matches_the_stored_predictions():
    onnxruntime = pytest.importorskip('onnxruntime')
    session = onnxruntime.InferenceSession(mmpll.export('fit'), providers=['CPUExecutionProvider'])
    rows, predictor = read_csv('predictions.csv'), Predictor(Path('fit'))
    pixels = torch.stack(
        [predictor.load_image(Path('photos', row['image'])).pixels for row in rows]
    )
    (probabilities,) = session.run(None, {'images': pixels.float().numpy()})
    stored_confidences = [float(row['confidence']) for row in rows]
    assert probabilities.max(axis=1) == pytest.approx(stored_confidences, abs=1e-3)


def test_fit_resume_of_a_stored_run_reproduces_the_stored_labels():
    mmpll.fit('photos/labels.csv', out='fit', resume=True, **FIT_OPTIONS)
    for name in ('fit/labels.csv', 'fit/review.csv', 'fit/metrics.json', 'fit/export/model.pth'):
        assert Path(name).read_bytes() == (STORED_DIRECTORY / name).read_bytes()
    for _ in range(2):  # the directory stays resumable
        Path('fit/labels.csv').unlink()
        mmpll.fit('photos/labels.csv', out='fit', resume=True, **FIT_OPTIONS)
        # The confidences are computed again from the stored logits, with the current calibration.
        rows, stored_rows = (
            read_csv('fit/labels.csv'),
            read_csv(STORED_DIRECTORY / 'fit/labels.csv'),
        )
        for row, stored in zip(rows, stored_rows, strict=True):
            assert (row['image'], row['candidates']) == (stored['image'], stored['candidates'])
            is_tie = float(stored['normalized_entropy']) > 0.999
            assert is_tie or row['label'] == stored['label']
    assert [path.name for path in Path('fit').glob('*.pth')] == ['epoch_6.pth']


def test_fit_resume_of_a_stored_run_with_added_votes_is_rejected():
    rows = [(row['image'], 'ann', row['candidates']) for row in read_csv('photos/labels.csv')]
    write_csv('photos/labels.csv', ['image', 'annotator', 'label'], rows)
    with pytest.raises(InputError, match='have changed'):
        mmpll.fit('photos/labels.csv', out='fit', resume=True, **FIT_OPTIONS)
