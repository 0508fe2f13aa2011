"""Stored fits of format versions 2 and 3, and stored classes whose modules have moved."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import mmpll
from mmpll import InputError
from mmpll.comparison.digests import compute_digest
from mmpll.engine import NESelectiveHook
from mmpll.labels import read_csv
from mmpll.models import ABLEHead, SmallCNN
from mmpll.runs import RunDirectory

from support import ROOT

FIT_OPTIONS = {'out': 'fit', 'backbone': 'backbone.py', 'epochs': 2, 'image_size': 28}


@pytest.fixture
def version():
    return 2


@pytest.fixture(autouse=True)
def _stored_run_copy(_isolated_environment, version):
    shutil.copytree(ROOT / f'tests/stored/version-{version}', '.', dirs_exist_ok=True)
    shutil.copytree(ROOT / 'tests/stored/version-1/photos', 'photos')
    shutil.copy(ROOT / 'tests/stored/version-1/backbone.py', '.')


def read_confidences(path):
    return [float(row['confidence']) for row in read_csv(path)]


@pytest.mark.parametrize('version', [2, 3])
def test_stored_fit_predicts_and_resumes_with_the_stored_results(version):
    confidences = [prediction.confidence for prediction in mmpll.predict('fit', 'photos')]
    assert confidences == pytest.approx(read_confidences('predictions.csv'), abs=1e-3)
    paths = [path for path in Path('fit').rglob('*') if path.is_file() and path.name[0] != '.']
    contents = [path.read_bytes() for path in paths]
    metrics = mmpll.fit('photos/labels.csv', resume=True, **FIT_OPTIONS)
    assert [path.read_bytes() for path in paths] == contents
    assert metrics == json.loads(Path('fit/metrics.json').read_text())

    # A missing table is computed from the stored logits, with the current calibration.
    expected = read_confidences(Path('fit/labels.csv').rename('expected.csv'))
    mmpll.fit('photos/labels.csv', resume=True, **FIT_OPTIONS)
    assert read_confidences('fit/labels.csv') == pytest.approx(expected, abs=0.1)
    assert RunDirectory('fit').read_manifest().format_version == version


@pytest.mark.parametrize('change', [{'seed': 1}, {'method': 'cc'}, {'image_size': 32}])
@pytest.mark.parametrize('version', [2, 3])
def test_stored_fit_rejects_changed_options(change):
    with pytest.raises(InputError, match='have changed'):
        mmpll.fit('photos/labels.csv', resume=True, **FIT_OPTIONS | change)


def test_fit_of_the_first_release_has_cc_as_its_default_method():
    assert RunDirectory(ROOT / 'tests/stored/version-1/fit').read_manifest().default_method == 'cc'


def test_run_that_names_moved_classes_resumes_with_the_stored_parameters():
    assert 'mmpll.engine.selective_hook.NESelectiveHook' in Path('classes/config.py').read_text()
    with pytest.raises(InputError, match=r'have changed: .*NESelectiveHook\.gamma'):
        mmpll.train('classes/config.py', resume=True, cfg_options={'custom_hooks.0.gamma': 0.1})
    mmpll.train('classes/config.py', resume=True)
    actual, expected = (
        torch.load(path)['state_dict'] for path in ('classes/epoch_4.pth', 'classes-finished.pth')
    )
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_comparison_digest_of_moved_classes_equals_the_released_digest():
    assert compute_digest({'type': ABLEHead}, [SmallCNN, NESelectiveHook]) == 'ffb557834468'
