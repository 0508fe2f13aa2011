"""``extract_features``, and its cache's use by ``fit``."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine import Config
from mmpretrain.registry import MODELS
from PIL import Image

import mmpll
from mmpll.cli import main
from mmpll.engine import feature_extraction
from mmpll.engine.feature_extraction import FeatureExtractor
from mmpll.fitting import features as fitting_features
from mmpll.labels import write_csv

from ranks import run_distributed
from support import write_image_directory

BACKBONE = {'type': 'ResNet', 'depth': 18, 'stem_channels': 8, 'base_channels': 8}
MEAN, STD = [120, 110, 100], [60, 50, 40]


def write_backbone(**options):
    network = MODELS.build(BACKBONE)
    network.eval()
    torch.save(network.state_dict(), 'weights.pth')
    init_cfg = {'type': 'Pretrained', 'checkpoint': str(Path('weights.pth').absolute())}
    model = {'backbone': BACKBONE | {'init_cfg': init_cfg} | options}
    Config({'model': model, 'data_preprocessor': {'mean': MEAN, 'std': STD}}).dump('backbone.py')
    return network


def extract(paths='photos', **options):
    return mmpll.extract_features(paths, 'backbone.py', **{'image_size': 32} | options)


@pytest.fixture
def paths():
    write_backbone()
    return sorted(Path('photos', name) for name, _ in write_image_directory('photos', 40))


@pytest.fixture
def computed_counts(monkeypatch):
    """Return a list to which each forward pass appends its number of images."""
    counts, embed = [], FeatureExtractor._embed
    monkeypatch.setattr(
        FeatureExtractor,
        '_embed',
        lambda self, images: counts.append(len(images)) or embed(self, images),
    )
    return counts


def test_features_match_a_plain_forward_pass_in_the_given_order(paths, monkeypatch):
    monkeypatch.setattr(feature_extraction, '_BLOCK_SIZE', 16)
    network, paths = write_backbone(), [*paths[::-1], paths[-1]]
    pixels = np.stack([Image.open(path).resize((32, 32)) for path in paths])
    with torch.no_grad():
        inputs = torch.tensor((pixels - MEAN) / STD).float().permute(0, 3, 1, 2)
        expected = network(inputs)[-1].mean(dim=(2, 3)).numpy()
    features = extract(paths)
    assert features.dtype == np.float32
    np.testing.assert_allclose(features, expected, atol=1e-4)


def test_only_new_content_is_computed_after_a_rename(paths, computed_counts):
    first = extract()
    Path('photos').rename('renamed')
    Image.open(Path('renamed', *paths[0].parts[1:])).rotate(90).save('renamed/zz.png')
    second = extract('renamed')
    assert computed_counts == [32, 8, 1] and (second[:40] == first).all()


@pytest.mark.parametrize('change', ['content', 'weights', 'size', 'config'])
def test_cached_features_are_not_used_after_a_change(change, paths):
    torch.manual_seed(1)
    write_backbone()
    first = extract(paths[:1])
    if change == 'content':
        shutil.copy(paths[1], paths[0])
    torch.manual_seed(2 if change == 'weights' else 1)
    write_backbone(**({'out_indices': [2]} if change == 'config' else {}))
    assert not np.array_equal(first, extract(paths[:1], image_size=40 if change == 'size' else 32))


def test_unreadable_image_is_named_and_completed_batches_stay_cached(paths, computed_counts):
    Path('photos/zy.jpg').write_text('not an image')
    Path('photos/zz.jpg').write_bytes(paths[0].read_bytes()[:-30])
    with pytest.raises(mmpll.InputError, match=r'zy\.jpg.*damaged.*\n.*zz\.jpg.*damaged'):
        extract()
    assert computed_counts == [32]
    extract(paths)
    assert computed_counts == [32, 8]


def test_fit_reuses_extracted_features_and_caches_its_augmented_views(
    paths, computed_counts, monkeypatch
):
    extract()
    hashed_ids, hash_sample = [], feature_extraction._hash_sample
    monkeypatch.setattr(
        feature_extraction,
        '_hash_sample',
        lambda samples, index: hashed_ids.append(index) or hash_sample(samples, index),
    )
    write_csv('labels.csv', ['image', 'label'], [(path, path.parent.name) for path in paths])
    options = {'backbone': 'backbone.py', 'image_size': 32, 'epochs': 1, 'freeze': True}
    mmpll.fit('labels.csv', out='default', **options)
    assert sum(computed_counts) == 40
    hashed_ids.clear()
    mmpll.fit('labels.csv', out='run', method='rivals', **options)
    assert sum(computed_counts) == 3 * 40
    assert len(hashed_ids) == 2 * 40  # Once for all folds, and once for the final model.
    Image.open(paths[0]).rotate(90).save(paths[0])
    mmpll.fit('labels.csv', out='second', method='able', seed=1, **options)
    assert sum(computed_counts) == 3 * 41


def test_command_scales_16_bit_images_with_one_range(paths, capsys):
    expected = extract()
    for path in paths:
        cv2.imwrite(path, cv2.imread(path).astype(np.uint16) * 8)
    arguments = ['extract-features', 'photos', '--backbone', 'backbone.py', '--image-size', '32']
    assert main([*arguments, '--out', 'features.npz']) == 0
    assert capsys.readouterr().out == 'Features written to features.npz: 40 × 64.\n'
    with np.load('features.npz') as arrays:
        assert arrays['images'].tolist() == [str(path.relative_to('photos')) for path in paths]
        assert arrays['intensity_range'].tolist() == [0, 2048]
        np.testing.assert_allclose(arrays['features'], expected, atol=0.02 * expected.max())
    assert main([*arguments, '--out', 'features.npz', '--intensity-range', '0', '2040']) == 0
    np.testing.assert_allclose(np.load('features.npz')['features'], expected, atol=1e-5)


def test_images_whose_content_is_not_used_are_listed(paths, caplog):
    pixels = cv2.imread(paths[0], cv2.IMREAD_GRAYSCALE)
    cv2.imwrite('float.tif', pixels / np.float32(255))
    cv2.imwritemulti('stack.tif', [pixels, pixels])
    extract(['float.tif', 'stack.tif'], intensity_range=np.array([0, 4096]))
    assert 'nearly uniform' in caplog.messages[0] and caplog.messages[0].endswith('float.tif.')
    assert 'first page' in caplog.messages[1] and caplog.messages[1].endswith('stack.tif.')


def test_ranks_compute_disjoint_shards_of_the_same_features(paths, computed_counts, monkeypatch):
    monkeypatch.setattr(fitting_features, 'start_process_group', lambda *_: None)
    outcomes = run_distributed(lambda: (extract(paths[:39]), sum(computed_counts)), 2)
    shutil.rmtree('cache')
    expected = extract(paths[:39])
    for features, computed_count in outcomes:
        assert computed_count <= 20
        np.testing.assert_allclose(features, expected, atol=1e-4)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'paths': [np.zeros(3)]}, 'a list of paths'),
        ({'paths': []}, '`paths` is empty'),
        ({'paths': ['missing.jpg']}, r'missing\.jpg'),
        ({'out': 'features.csv'}, r'must be an \.npz file'),
        ({'out': 'mine.npz'}, 'not overwritten'),
        ({'backbone': 'small-cnn'}, 'no trained weights'),
        ({'image_size': 0}, '`image_size`'),
        ({'intensity_range': (5, 5)}, '`intensity_range` must be'),
    ],
)
def test_invalid_arguments_are_rejected(options, message, paths):
    np.savez('mine.npz', values=[1])
    with pytest.raises(mmpll.InputError, match=message):
        mmpll.extract_features(**{'paths': paths, 'backbone': 'backbone.py', **options})
