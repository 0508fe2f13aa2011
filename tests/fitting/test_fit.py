"""``fit``, ``predict`` and the exports, on real images and small backbones."""

import json
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import timm
import torch
from mmengine import Config
from mmpretrain import ImageClassificationInferencer
from mmpretrain.apis import ModelHub
from mmpretrain.registry import MODELS
from PIL import Image

import mmpll
from mmpll import InputError
from mmpll.analysis.report.gallery import gallery_cards
from mmpll.analysis.report.results import read_results
from mmpll.apis.deploy import Prediction
from mmpll.cli import main
from mmpll.deploy.predictor import Predictor
from mmpll.engine.clean_pass import get_classifier
from mmpll.fitting import engine_training
from mmpll.labels import read_csv, write_csv
from mmpll.runs import RunDirectory

from support import (
    assert_identical,
    load_fashion_mnist,
    load_last_checkpoint,
    run_command,
    write_image_directory,
)

CLASSES = ['bag', 'sneaker', 'trouser']
FAST_OPTIONS = {'backbone': 'small-cnn', 'epochs': 4}
TINY_VIT = 'test_vit.r160_in1k'


def write_labels(count=150, names=CLASSES, **columns):
    """Give two thirds of the images a false second candidate, and return the true labels."""
    listing = write_image_directory('photos', count)
    true_labels = {image: names[CLASSES.index(name)] for image, name in listing}
    rows = [
        (
            image,
            '|'.join(dict.fromkeys([name, names[index % 3]])),
            *(c[index] for c in columns.values()),
        )
        for index, (image, name) in enumerate(true_labels.items())
    ]
    write_csv('photos/labels.csv', ['image', 'candidates', *columns], rows)
    return true_labels


def fit(out='run', **options):
    return mmpll.fit('photos/labels.csv', out=out, **options)


def compute_label_accuracy(rows, true_labels):
    return np.mean([row['label'] == true_labels[row['image']] for row in rows])


@pytest.fixture
def resnet_backbone():
    """Return a config file for a narrow ResNet with pretrained weights, which can be frozen."""
    backbone = {'type': 'ResNet', 'depth': 18, 'stem_channels': 16, 'base_channels': 16}
    torch.save(MODELS.build(backbone).state_dict(), 'weights.pth')
    backbone['init_cfg'] = {'type': 'Pretrained', 'checkpoint': str(Path('weights.pth').absolute())}
    Config({'model': {'backbone': backbone}}).dump('backbone.py')
    return 'backbone.py'


@pytest.fixture
def timm_backbone(monkeypatch):
    """Return the name of a tiny ViT, patched to use seeded random weights without a download."""
    create = timm.create_model

    def create_model_offline(name, pretrained=False, **options):
        torch.manual_seed(0)
        return create(name, pretrained=False, **options)

    monkeypatch.setattr(timm, 'create_model', create_model_offline)
    return f'timm/{TINY_VIT}'


@pytest.mark.parametrize('method', ['able', 'nepll', 'proden', 'cc', None])
def test_fit_with_frozen_backbone_resolves_labels(method, resnet_backbone):
    true_labels = write_labels()
    metrics = fit(method=method, backbone=resnet_backbone, freeze=True, image_size=32, epochs=10)
    rows = read_csv('run/labels.csv')
    assert list(rows[0]) == [
        'image',
        'label',
        'confidence',
        'candidates',
        'normalized_entropy',
        'status',
    ]
    assert [row['image'] for row in rows] == list(true_labels)
    assert compute_label_accuracy(rows, true_labels) > 0.9
    assert json.loads(Path('run/summary.json').read_text())['doubts'] == []
    assert json.loads(Path('run/metrics.json').read_text()) == metrics
    trained, pretrained_state = load_last_checkpoint('run')['state_dict'], torch.load('weights.pth')
    assert_identical(
        {name: trained[f'backbone.{name}'] for name in pretrained_state}, dict(pretrained_state)
    )
    assert trained['adapter.residual.weight' if method else 'adapter.hidden.weight'].any()
    assert ('peers.0.head.fc.weight' in trained) == (method == 'nepll')


@pytest.mark.parametrize(
    ('backbone', 'freeze', 'method'),
    [
        ('resnet_backbone', True, None),
        ('resnet_backbone', False, 'able'),
        ('timm_backbone', True, 'able'),
        ('timm_backbone', True, None),
    ],
)
def test_predict_mmpretrain_inferencer_and_onnx_match_trained_network(
    backbone, freeze, method, request
):
    onnxruntime = pytest.importorskip('onnxruntime')
    images = sorted(write_labels(60))[::6]
    fit(
        backbone=request.getfixturevalue(backbone),
        freeze=freeze,
        image_size=32,
        epochs=2,
        method=method,
    )
    predictions = {p.image: p for p in mmpll.predict('run', 'photos')}
    predictor = Predictor(Path('run'))
    pixels = torch.stack(
        [predictor.load_image(Path('photos', image)).pixels for image in images]
    ).float()
    expected = predictor(pixels).detach().numpy()
    assert [predictions[image].confidence for image in images] == pytest.approx(
        expected.max(1), abs=5e-3
    )
    assert expected.std(axis=0).max() > 1e-3

    code = f"""
import json, sys
sys.modules['mmpll'] = None
from mmpretrain import ImageClassificationInferencer
model = ImageClassificationInferencer('run/export/config.py', 'run/export/model.pth', device='cpu')
results = model([f'photos/{{image}}' for image in {images}])
json.dump([[r['pred_class'], r['pred_scores'].tolist()] for r in results], open('stock.json', 'w'))
"""
    result = run_command(sys.executable, '-c', code, HF_HUB_OFFLINE='1')
    assert result.returncode == 0, result.stderr
    names, scores = zip(*json.loads(Path('stock.json').read_text()), strict=True)
    assert list(names) == [CLASSES[label] for label in expected.argmax(1)]
    assert np.array(scores) == pytest.approx(expected, abs=1e-4)

    session = onnxruntime.InferenceSession(
        str(mmpll.export('run')), providers=['CPUExecutionProvider']
    )
    assert session.run(None, {'images': pixels.numpy()})[0] == pytest.approx(expected, abs=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map['classes']) == CLASSES


@pytest.mark.parametrize('method', ['records', 'pico', 'idgp'])
def test_export_includes_logit_adjustment_and_excludes_network_replicas(
    method, resnet_backbone, monkeypatch
):
    train, runners = engine_training._train, []

    def train_and_record(*arguments):
        runners.append(train(*arguments))
        return runners[-1]

    monkeypatch.setattr(engine_training, '_train', train_and_record)
    images = list(write_labels(30))
    fit(method=method, backbone=resnet_backbone, freeze=True, image_size=32, epochs=3)
    predictor, trained = Predictor(Path('run')), get_classifier(runners[-1]).eval()
    pixels = torch.stack(
        [predictor.load_image(Path('photos', image)).pixels for image in images]
    ).float()
    with torch.no_grad():
        expected, exported = (
            network((pixels - predictor.mean) / predictor.std)
            for network in (trained, predictor.network)
        )
    # The logits differ only by the temperature.
    torch.testing.assert_close(
        exported / exported.norm(), expected / expected.norm(), atol=1e-4, rtol=0
    )
    backbone_weights = {f'backbone.{name}' for name in torch.load('weights.pth')}
    weights = set(torch.load('run/export/model.pth')['state_dict'])
    assert weights - backbone_weights == {'head.fc.weight', 'head.fc.bias'}


def test_fit_with_mmpretrain_model_name_loads_pretrained_weights(monkeypatch):
    name = 'resnet18_8xb32_in1k'
    monkeypatch.setenv('TORCH_HOME', 'torch')
    weights = MODELS.build({'type': 'ResNet', 'depth': 18}).state_dict(prefix='backbone.')
    path = Path('torch/hub/checkpoints', ModelHub.get(name).weights.rpartition('/')[2])
    path.parent.mkdir(parents=True)
    torch.save({'state_dict': weights}, path)
    write_labels(30)
    fit(backbone=name, freeze=True, image_size=32, epochs=1)
    exported = torch.load('run/export/model.pth')['state_dict']
    assert torch.equal(exported['backbone.conv1.weight'], weights['backbone.conv1.weight'])


def test_fit_learns_classes_that_differ_only_by_color_or_orientation():
    shoes = load_fashion_mnist()[0][load_fashion_mnist()[1] == 9][:160]
    rows = []
    for index, shoe in enumerate(shoes):
        color, direction = ['red', 'green'][index % 2], ['left', 'right'][index // 2 % 2]
        pixels = np.zeros((28, 28, 3), dtype=np.uint8)
        pixels[..., index % 2] = shoe if direction == 'left' else shoe[:, ::-1]
        Path('photos').mkdir(exist_ok=True)
        Image.fromarray(pixels).save(f'photos/{index}.png')
        rows.append((f'{index}.png', f'{color} {direction}'))
    write_csv('photos/labels.csv', ['image', 'candidates'], rows)
    assert fit(backbone='small-cnn', epochs=6, method='nepll')['holdout/covering_rate'] > 95


def test_fit_decodes_every_image_mode_like_rgb():
    true_labels = write_labels(30)
    gray = Image.fromarray(load_fashion_mnist()[0][0]).resize((56, 84))
    rgb_image, exif = gray.convert('RGB'), Image.Exif()
    exif[0x0112] = 6
    rgb_image.save('photos/plain.png')
    gray.save('photos/grey.png')
    rgb_image.convert('RGBA').save('photos/rgba.png')
    rgb_image.convert('CMYK').save('photos/cmyk.JPG', quality=98)
    Image.fromarray(np.asarray(gray).astype(np.uint16) * 257).save('photos/16-bit.png')
    rgb_image.transpose(Image.Transpose.ROTATE_90).save('photos/turned.jpg', exif=exif, quality=98)
    file_names = ['grey.png', 'rgba.png', 'cmyk.JPG', '16-bit.png', 'turned.jpg']
    write_csv(
        'photos/labels.csv',
        ['image', 'candidates'],
        [*true_labels.items(), *((k, 'bag') for k in file_names)],
    )
    fit(**FAST_OPTIONS)
    predictor = Predictor(Path('run'))
    expected = predictor.load_image(Path('photos/plain.png')).pixels.float()
    for file_name in file_names:
        assert (
            predictor.load_image(Path('photos', file_name)).pixels - expected
        ).abs().mean() < 2, file_name
    assert set(file_names) < {p.image for p in mmpll.predict('run', 'photos') if p.label}


@pytest.mark.parametrize('classes', [2, 1000])
def test_fit_supports_two_and_a_thousand_classes(classes):
    images = list(write_labels(50))
    sets = [
        '|'.join(f'c{k}' for k in range(index % min(classes, 50), classes, 50))
        for index in range(50)
    ]
    write_csv('photos/labels.csv', ['image', 'candidates'], zip(images, sets, strict=True))
    fit(backbone='small-cnn', epochs=1)
    assert len(Predictor(Path('run')).classes) == classes
    assert all(row['label'] in row['candidates'].split('|') for row in read_csv('run/labels.csv'))


def test_fit_escapes_special_characters_in_every_output_file():
    names, run = (
        ['<script>alert(1)</script>', '=1+1', "a'b {{_base_.x}}"],
        Path('r\'un {{$HOME:}} "x"'),
    )
    write_labels(30, names)
    fit(run, **FAST_OPTIONS)
    mmpll.predict(run, 'photos', 'predictions.csv')
    for path in (run / 'labels.csv', run / 'review.csv', Path('predictions.csv')):
        assert {row['label'] for row in read_csv(path)} <= set(names)
        assert ',=1+1' not in path.read_text()
    assert ",'=1+1" in (run / 'labels.csv').read_text()
    assert '<script>alert' not in (run / 'report.html').read_text()
    assert Config.fromfile(run / 'config.py').work_dir == str(run.absolute())


def test_fit_preserves_class_names_with_delimiters_in_report():
    names = ['tench, Tinca tinca', '[other]', 'p|q']
    rows = [
        (image, json.dumps(names[: 1 + index % 2] if index else names[2:]))
        for index, image in enumerate(write_labels(30))
    ]
    write_csv('photos/labels.csv', ['image', 'candidates'], rows)
    fit(**FAST_OPTIONS)
    cards = gallery_cards(read_results(RunDirectory('run')))
    assert {name for card in cards for name in card.candidates} == set(names)


def test_fit_keeps_groups_and_duplicates_in_one_fold_and_trains_final_model_on_all_images():
    images = list(write_labels(60, group=[f'burst {index // 4}' for index in range(60)]))
    shutil.copy(Path('photos', images[0]), Path('photos', images[59]))
    fit(**FAST_OPTIONS)
    folds = np.load('run/inputs/folds.npy').reshape(15, 4)
    assert (folds == folds[:, :1]).all() and folds[0, 0] == folds[14, 0]
    assert len(np.unique(folds)) == 3
    meta = load_last_checkpoint('run')['meta']
    assert (
        meta['iter'] * Config.fromfile('run/config.py').train_dataloader.batch_size
        == 60 * meta['epoch']
    )


def test_fit_uses_validation_labels_for_selection_but_not_training():
    true_labels = write_labels()
    rows = read_csv('photos/labels.csv')
    write_csv('photos/labels.csv', ['image', 'candidates'], [row.values() for row in rows[:110]])
    held_out = [(row['image'], true_labels[row['image']]) for row in rows[110:]]
    write_csv('photos/true.csv', ['image', 'candidates'], held_out)
    assert fit(validation='photos/true.csv', **FAST_OPTIONS)['validation/accuracy'] > 85
    assert len(read_csv('run/labels.csv')) == 110
    write_csv(
        'photos/false.csv', ['image', 'candidates'], [(image, 'bag') for image, _ in held_out]
    )
    fit('misled', validation='photos/false.csv', **FAST_OPTIONS)
    histories = [
        json.loads(Path(run, 'summary.json').read_text())['history'] for run in ('run', 'misled')
    ]
    assert [entry['loss'] for entry in histories[0]] == [entry['loss'] for entry in histories[1]]
    assert histories[1][-1]['accuracy'] < 50
    with pytest.raises(InputError, match='one true label'):
        fit('other', validation='photos/labels.csv', **FAST_OPTIONS)


def test_fit_with_review_corrections_marks_labels_settled(resnet_backbone):
    write_labels(60)
    fit(backbone=resnet_backbone, image_size=32)
    review = read_csv('run/review.csv')
    assert float(review[0]['confidence']) == min(float(row['confidence']) for row in review)
    review[-1]['correction'] = review[-1]['alternative']
    write_csv('review.csv', list(review[0]), [row.values() for row in review])
    fit('next', corrections='review.csv', backbone=resnet_backbone, image_size=32)
    row = next(row for row in read_csv('next/labels.csv') if row['image'] == review[-1]['image'])
    assert (row['label'], row['confidence'], row['status']) == (
        review[-1]['correction'],
        '1.0',
        'settled',
    )


def test_fit_after_interruption_resumes_to_identical_labels(monkeypatch):
    write_labels(60)
    fit('whole', **FAST_OPTIONS)
    train, started = engine_training._train, []

    def interrupt_third_run(cfg, description, *hooks):
        started.append(description)
        if len(started) == 3:
            raise KeyboardInterrupt
        return train(cfg, description, *hooks)

    monkeypatch.setattr(engine_training, '_train', interrupt_third_run)
    with pytest.raises(KeyboardInterrupt):
        fit(**FAST_OPTIONS)
    with pytest.raises(InputError, match='have changed: folds, seed'):
        fit(resume=True, seed=1, **FAST_OPTIONS)
    fit(resume=True, **FAST_OPTIONS)
    assert started[3] == started[2]
    assert Path('run/labels.csv').read_text() == Path('whole/labels.csv').read_text()


def write_votes(images, annotator='ann'):
    rows = [(image, annotator, image.partition('/')[0]) for image in images]
    write_csv('photos/labels.csv', ['image', 'annotator', 'label'], rows)


def test_fit_default_method_learns_from_votes_with_uninformative_union():
    true_labels = write_labels(120)
    held_out = list(true_labels.items())[90:]
    rows = [
        (image, annotator, label)
        for image, name in list(true_labels.items())[:90]
        for annotator, label in enumerate([*CLASSES, name, name])
    ]
    write_csv('photos/labels.csv', ['image', 'annotator', 'label'], rows)
    write_csv('photos/true.csv', ['image', 'candidates'], held_out)
    metrics = fit(validation='photos/true.csv', **FAST_OPTIONS)
    assert metrics['validation/accuracy'] > 85
    assert json.loads(Path('run/summary.json').read_text())['doubts'] == []
    first = (review := read_csv('run/review.csv'))[0]
    top_vote, *others = first['votes'].split(', ')
    assert top_vote == f'{true_labels[first["image"]]} (3)' and len(others) == len(CLASSES) - 1
    assert f'Votes: <bdi>{first["votes"]}' in Path('run/report.html').read_text()

    first['correction'] = true_labels[first['image']]
    write_csv('review.csv', list(first), [row.values() for row in review])
    assert len(mmpll.check('photos/labels.csv', corrections='review.csv').labels.corrected) == 1
    with pytest.raises(InputError, match='able uses only the union of the votes'):
        fit('other', **FAST_OPTIONS | {'method': 'able'})


def test_review_lists_overruled_votes_early_with_voted_class_as_alternative():
    true_labels = write_labels()
    votes = true_labels | {
        image: 'bag' for image in list(true_labels)[::10] if true_labels[image] == 'trouser'
    }
    write_csv(
        'photos/labels.csv', ['image', 'annotator', 'label'], [(i, 'a', votes[i]) for i in votes]
    )
    Path('mine.py').write_text("model = dict(method=dict(type='Rivals', balance=1))")
    fit(method='mine.py', **FAST_OPTIONS)
    assert 'Float32Muon' in Path('run/config.py').read_text()
    review = read_csv('run/review.csv')
    overruled = [index for index, row in enumerate(review) if row['label'] != votes[row['image']]]
    corrected_rows = [
        review[index]
        for index in overruled
        if review[index]['label'] == true_labels[review[index]['image']]
    ]
    assert corrected_rows and all(row['alternative'] == 'bag' for row in corrected_rows)
    assert max(overruled) < 15
    assert 'overrules them' in Path('run/report.html').read_text()


def test_fit_resume_uses_original_default_method(monkeypatch):
    write_labels(18)
    options = {'backbone': 'small-cnn', 'epochs': 1}
    with monkeypatch.context() as patch:
        patch.setattr('mmpll.fitting.inputs.DEFAULT_METHOD', 'cc')
        fit(method='cc', **options)
    for _ in range(2):
        fit(resume=True, **options)
        assert json.loads(Path('run/summary.json').read_text())['settings']['Method'] == 'cc'


def test_export_includes_hidden_layer_if_mmpretrain_cannot_pool_backbone():
    backbone = {'type': 'SmallCNN', 'channels': (4, 4, 4)}
    torch.save(MODELS.build(backbone).state_dict(), 'weights.pth')
    backbone['init_cfg'] = {'type': 'Pretrained', 'checkpoint': str(Path('weights.pth').absolute())}
    Config({'model': {'backbone': backbone}}).dump('backbone.py')
    true_labels = write_labels(60)
    fit(backbone='backbone.py', freeze=True, image_size=32, epochs=10)
    assert np.mean([p.label == true_labels[p.image] for p in mmpll.predict('run', 'photos')]) > 0.7


def test_fit_resume_rejects_changed_votes_or_corrections_with_equal_candidate_sets():
    true_labels = write_labels(18)
    options = {'backbone': 'small-cnn', 'epochs': 1, 'resume': True}
    write_votes(true_labels)
    fit(**options)
    labels = Path('run/labels.csv').read_text()
    write_votes(true_labels, annotator='bo')
    with pytest.raises(InputError, match='have changed'):
        fit(**options)
    write_votes(true_labels)
    fit(**options)
    assert Path('run/labels.csv').read_text() == labels

    write_csv('photos/labels.csv', ['image', 'candidates'], true_labels.items())
    fit('plain', **options)
    write_csv('fixes.csv', ['image', 'candidates'], list(true_labels.items())[:1])
    with pytest.raises(InputError, match='have changed'):
        fit('plain', corrections='fixes.csv', **options)


def test_moved_run_supports_predict_report_and_retraining(resnet_backbone):
    write_labels(60)
    fit(method='rivals', backbone=resnet_backbone, freeze=True, image_size=32, epochs=2)
    before = mmpll.predict('run', 'photos')
    Path('run').rename('moved')
    Path('moved/report.html').unlink()
    assert main(['report', 'moved']) == 0 and Path('moved/report.html').exists()
    assert mmpll.predict('moved', 'photos') == before
    mmpll.train('moved/config.py', 'again')
    assert_identical(
        load_last_checkpoint('again')['state_dict'], torch.load('moved/epoch_2.pth')['state_dict']
    )


def test_default_fit_exports_the_estimator_of_the_extracted_features(resnet_backbone):
    true_labels = write_labels(90)
    rows = read_csv('photos/labels.csv')
    write_csv('photos/labels.csv', ['image', 'candidates'], [row.values() for row in rows[:70]])
    write_csv('photos/true.csv', ['image', 'candidates'], list(true_labels.items())[70:])
    options = {'backbone': resnet_backbone, 'image_size': 32, 'validation': 'photos/true.csv'}
    metrics = fit(**options)
    predictions = mmpll.predict('run', 'photos')
    unseen = [p._asdict() for p in predictions if p.image in list(true_labels)[70:]]
    accuracy = 100 * compute_label_accuracy(unseen, true_labels)
    assert metrics['validation/accuracy'] == pytest.approx(accuracy) and accuracy > 80
    assert np.load('run/folds/held_out.npy').shape == (70, 3)
    assert fit(resume=True, **options) == metrics

    mmpll.extract_features('photos', resnet_backbone, 32, out='features.npz')
    assert fit('vectors', features='features.npz', validation='photos/true.csv') == metrics
    assert len(list(Path('vectors/thumbnails').glob('*.jpg'))) == 70
    from_vectors = mmpll.predict('vectors', 'features.npz')
    assert [p[:2] for p in from_vectors] == [p[:2] for p in predictions]
    assert [p.confidence for p in from_vectors] == pytest.approx(
        [p.confidence for p in predictions], abs=2e-3
    )

    checkpoint = Path('run/last_checkpoint').read_text()
    overrides = {
        'load_from': checkpoint,
        'train_cfg.max_epochs': 1,
        'optim_wrapper.optimizer.lr': 0,
    }
    mmpll.train('run/config.py', 'continued', cfg_options=overrides)
    weights = (
        load_last_checkpoint(run)['state_dict']['head.fc.weight'] for run in ('run', 'continued')
    )
    assert torch.equal(*weights)


def test_predict_writes_prediction_sets_and_a_row_for_unreadable_file(capsys, caplog):
    image = next(iter(write_labels(30)))
    assert (
        main(
            ['fit', 'photos/labels.csv', '--out', 'run', '--backbone', 'small-cnn', '--epochs', '1']
        )
        == 0
    )
    Path('photos/broken.jpg').write_text('not an image')
    assert main(['predict', 'run', 'photos', '--out', 'out.csv', '--coverage', '1']) == 0
    assert 'broken.jpg' in caplog.text
    rows = {row['image']: row for row in read_csv('out.csv')}
    assert len(rows) == 31 and rows['broken.jpg']['label'] == ''
    assert sorted(rows[image]['shortlist'].split('|')) == CLASSES
    (single,) = mmpll.predict('run', f'photos/{image}', coverage=0)
    assert (single.image, single.shortlist) == (Path(image).name, (rows[image]['label'],))
    for out in ('photos/labels.csv', 'run/labels.csv'):
        with pytest.raises(InputError, match='is not overwritten'):
            mmpll.predict('run', 'photos', out)
    np.save('vectors.npy', np.eye(3))
    with pytest.raises(InputError, match='takes images'):
        mmpll.predict('run', 'vectors.npy')
    with pytest.raises(InputError, match='already contains a run'):
        fit(**FAST_OPTIONS)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'out': 'photos'}, 'is not empty'),
        ({'method': 'abel'}, "Did you mean 'able'"),
        ({'backbone': 'resnet18'}, 'There is no backbone'),
        ({'backbone': 'timm/resnet18.a1_in1'}, "Did you mean 'resnet18.a1_in1k'"),
        ({'backbone': 'mlp'}, 'is for feature vectors'),
        ({'freeze': True}, 'no trained weights to freeze'),
        ({'method': 'estimator'}, 'requires a frozen, pretrained backbone'),
        ({'epochs': 0}, '`epochs` must be'),
        ({'images': 'cache'}, 'missing'),
    ],
)
def test_fit_with_invalid_option_raises_before_writing(options, message):
    write_labels(30)
    Path('cache').mkdir()
    with pytest.raises(InputError, match=message):
        fit(**FAST_OPTIONS | options)
    assert not Path('run').exists()


def test_fit_with_failed_weight_download_creates_no_run_directory(monkeypatch):
    def create_model_offline(*args, **options):
        raise OSError('no connection')

    monkeypatch.setattr(timm, 'create_model', create_model_offline)
    write_labels(30)
    with pytest.raises(InputError, match=r"no connection.*`backbone='small-cnn'`"):
        fit()
    assert not Path('run').exists()


def test_fit_warns_about_low_accuracy_and_class_in_single_fold(capsys):
    images = list(write_labels(90))
    rows = [(image, CLASSES[index % 3], '') for index, image in enumerate(images)]
    rows[:3] = [(image, 'rare', 'one camera') for image in images[:3]]
    write_csv('photos/labels.csv', ['image', 'candidates', 'group'], rows)
    fit('photos/run', **FAST_OPTIONS)
    for text in (capsys.readouterr().out, Path('photos/run/report.html').read_text()):
        assert 'learnt little' in text and 'All images of rare were held out together' in text
    assert len(mmpll.predict('photos/run', 'photos')) == 90


def test_cli_rejects_second_corrections_file(capsys):
    with pytest.raises(SystemExit):
        main(['check', 'a.csv', '--corrections', 'b.csv', '--corrections', 'c.csv'])
    assert 'takes one file' in capsys.readouterr().err


def test_fit_with_single_group_is_rejected():
    write_labels(30, group=['all'] * 30)
    with pytest.raises(InputError, match='outside its largest group'):
        fit(**FAST_OPTIONS)


@pytest.mark.slow
def test_fit_with_two_processes_trains_custom_method_on_frozen_backbone(
    resnet_backbone, monkeypatch
):
    Path('my_method.py').write_text(
        'from mmpretrain.registry import MODELS\n'
        'from mmpll.methods.cc import CC\n'
        "MODELS.register_module(module=type('Mine', (CC,), {}))\n"
    )
    Path('mine.py').write_text(
        "custom_imports = dict(imports=['my_method'])\nmodel = dict(method=dict(type='Mine'))\n"
    )
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '')
    true_labels = write_labels()
    flags = f'--method mine.py --backbone {resnet_backbone} --freeze --image-size 32 --epochs 6'
    command = f'-m mmpll fit photos/labels.csv --out run --nproc 2 {flags}'
    result = run_command(sys.executable, *command.split())
    assert result.returncode == 0, result.stderr
    assert compute_label_accuracy(read_csv('run/labels.csv'), true_labels) > 0.85
    assert any(' on 2 × ' in log.read_text() for log in Path('run').glob('*/*.log'))
    config = Path('run/config.py').read_text()
    assert "'my_method'" in config and "'Mine'" in config
    assert len(mmpll.predict('run', 'photos')) == len(true_labels)


def convert_photos(convert):
    for path in Path('photos').rglob('*.png'):
        cv2.imwrite(path, convert(cv2.imread(path, cv2.IMREAD_GRAYSCALE)))


@pytest.mark.parametrize(
    'convert',
    [lambda gray: gray.astype(np.uint16) + 700, lambda gray: np.dstack([0 * gray] * 3 + [gray])],
    ids=['offset 16-bit', 'alpha'],
)
def test_fit_and_predict_learn_content_outside_the_8_bit_color_channels(convert):
    true_labels = write_labels()
    convert_photos(convert)
    fit(**FAST_OPTIONS)
    assert compute_label_accuracy(read_csv('run/labels.csv'), true_labels) > 0.95
    predictions = mmpll.predict('run', 'photos')
    assert compute_label_accuracy(map(Prediction._asdict, predictions), true_labels) > 0.95

    inferencer = ImageClassificationInferencer('run/export/config.py', 'run/export/model.pth')
    path = Path('photos', predictions[0].image)
    pixels = np.array(mmpll.load_image(path, **inferencer.config.image_decoding))
    score = inferencer(pixels[..., ::-1].copy())[0]['pred_score']
    assert score == pytest.approx(predictions[0].confidence, abs=2e-4)


def test_predict_finds_images_by_content_and_reports_what_it_does_not_use(caplog):
    true_labels = write_labels(60)
    fit(**FAST_OPTIONS)
    photo = mmpll.load_image(Path('photos', next(iter(true_labels))))
    Path('new').mkdir()
    for name, image_format in [
        ('a.heif', 'HEIF'),
        ('b.jpe', 'JPEG'),
        ('c', 'PNG'),
        ('d.mpo', 'MPO'),
    ]:
        photo.save(f'new/{name}', image_format, quality=98)
    photo.save('new/e.tif', save_all=True, append_images=[photo.rotate(90)])
    Path('new/f.svg').write_text('<svg/>')
    Path('new/notes.txt').write_text('not an image')
    labels = [prediction.label for prediction in mmpll.predict('run', 'new')]
    assert labels == [labels[0]] * 5 + [None]
    assert caplog.messages[-2:] == [
        'Only the first page or frame is used: e.tif.',
        'Skipped, because it is damaged, or its format is not supported: f.svg.',
    ]
