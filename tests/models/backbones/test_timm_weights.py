"""timm backbones with local, cached, gated and missing weights, and with a fixed input size."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save, save_file

import mmpll
from mmpll import InputError
from mmpll.compat.timm_models import create_timm_model, find_timm_model
from mmpll.engine.config.loading import build_runner, load_config
from mmpll.labels import write_csv

from support import CC, assert_identical, make_tiny_config, train_runner, write_image_directory

RESNET, VIT = 'test_resnet.r160_in1k', 'test_vit.r160_in1k'
ONE_EPOCH = {'work_dir': 'run', 'train_cfg.max_epochs': 1, 'optim_wrapper.optimizer.lr': 0}


def make_backbone_overrides(**backbone):
    return {'model.backbone': {'_delete_': True, **backbone}}


def save_weights(model_name, **options):
    weights = timm.create_model(model_name, **options).state_dict()
    save_file(weights, 'local.safetensors')
    return weights


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        status, error_code = self.server.response
        self.send_response(status)
        headers = {
            'Content-Length': len(self.server.content),
            'ETag': 'a',
            'X-Repo-Commit': '0' * 40,
        }
        for name, value in (headers | {'X-Error-Code': error_code}).items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A local mock server for the model hub, with an empty cache."""
    server = ThreadingHTTPServer(('127.0.0.1', 0), HubHandler)
    server.requests, server.response, server.content = [], (200, ''), b''
    endpoint = f'http://127.0.0.1:{server.server_port}'
    template = endpoint + '/{repo_id}/resolve/{revision}/{filename}'
    monkeypatch.setattr(constants, 'ENDPOINT', endpoint)
    monkeypatch.setattr(constants, 'HUGGINGFACE_CO_URL_TEMPLATE', template)
    monkeypatch.setattr(constants, 'HF_HUB_CACHE', str(tmp_path / 'hub'))
    monkeypatch.setattr(constants, 'HF_HUB_OFFLINE', False)
    monkeypatch.setattr(constants, 'HF_HUB_ETAG_TIMEOUT', 1_500_000_000)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize('backbone_type', ['PooledTimm', 'TIMMBackbone'])
@pytest.mark.parametrize('num_classes', [0, 7, 1000])
def test_local_weights_with_any_classifier_size_are_loaded(backbone_type, num_classes):
    weights = save_weights(RESNET, num_classes=num_classes)
    backbone = make_backbone_overrides(
        type=backbone_type, model_name=RESNET, checkpoint_path='local.safetensors'
    )
    model = train_runner(CC, backbone | ONE_EPOCH, 32).model.cpu()
    assert torch.equal(model.backbone.timm_model.conv1[0].weight, weights['conv1.0.weight'])
    assert model.data_preprocessor.mean.flatten().tolist() == [127.5] * 3
    Path('local.safetensors').unlink()
    assert 'test/accuracy' in mmpll.test('run/config.py', 'run/epoch_1.pth')


def test_local_weights_adapt_to_img_size():
    weights = save_weights(VIT)
    model = create_timm_model(VIT, checkpoint_path='local.safetensors', img_size=32, num_classes=0)
    assert torch.equal(model.cls_token, weights['cls_token']) and model.pos_embed.shape[1] == 5


@pytest.mark.parametrize(
    ('path', 'message'),
    [
        ('local.safetensors', f'does not match {RESNET}. Missing keys: conv1'),
        ('absent.pth', 'no such file'),
    ],
)
def test_local_weights_of_another_model_are_rejected(path, message):
    save_weights(VIT)
    with pytest.raises(InputError, match=message):
        create_timm_model(RESNET, checkpoint_path=path, num_classes=0)


def test_lora_wrapping_pretrained_timm_model_preserves_normalization():
    save_weights(VIT)
    module = {'type': 'PooledTimm', 'model_name': VIT}
    module['checkpoint_path'] = 'local.safetensors'
    lora = make_backbone_overrides(
        type='LoRAModel', module=module, rank=2, targets=[{'type': 'qkv'}]
    )
    runner = train_runner(CC, lora | ONE_EPOCH, 32)
    assert runner.dataset_metadata['preprocessing']['mean'] == [127.5] * 3
    write_image_directory('photos', 2)
    assert len(mmpll.predict('run', 'photos')) == 2


def test_cached_weights_load_without_requests_and_yield_identical_model(hub):
    hub.content = save(timm.create_model(RESNET).state_dict())
    state_dicts = []
    for _ in range(2):
        hub.requests.clear()
        torch.manual_seed(0)
        state_dicts.append(create_timm_model(RESNET, pretrained=True, num_classes=3).state_dict())
        assert bool(hub.requests) == (len(state_dicts) == 1)
    assert_identical(*state_dicts)

    write_csv('photos/labels.csv', ['image', 'candidates'], write_image_directory('photos', 18))
    mmpll.fit('photos/labels.csv', out='run', backbone=f'timm/{RESNET}', image_size=32, epochs=1)
    mmpll.predict('run', 'photos')
    assert hub.requests == []


@pytest.mark.parametrize(
    ('response', 'message'),
    [
        ((403, 'GatedRepo'), 'are gated.*hf auth login'),
        ((404, 'RepoNotFound'), 'has no public weights'),
        ((404, 'EntryNotFound'), 'has no public weights'),
        ((403, ''), 'Cannot get the weights'),
    ],
)
def test_unavailable_weights_raise_cause_specific_input_error(hub, response, message):
    hub.response = response
    backbone = make_backbone_overrides(type='TIMMBackbone', model_name=RESNET, pretrained=True)
    with pytest.raises(InputError, match=message):
        build_runner(make_tiny_config(CC, backbone, 32))


@pytest.mark.parametrize(
    ('backbone_type', 'model_name', 'size'),
    [('PooledTimm', 'botnet26t_256', 256), ('TIMMBackbone', 'resmlp_12_224', 224)],
)
def test_fixed_input_size_model_receives_resized_images(backbone_type, model_name, size):
    backbone = make_backbone_overrides(type=backbone_type, model_name=model_name)
    model = train_runner(CC, backbone | ONE_EPOCH | {'train_dataloader.batch_size': 2}, 2).model
    assert model.resized_input_size == (size, size)
    assert find_timm_model(model).pretrained_cfg['input_size'][1:] == (size, size)
    write_image_directory('photos', 1)
    assert mmpll.predict('run', 'photos')[0].confidence > 0


@pytest.mark.parametrize(
    ('model_name', 'expected_size'),
    [('resmlp_12_224.fb_in1k', 224), ('botnet26t_256.c1_in1k', 256), (VIT, 224)],
)
def test_fit_pretrained_timm_backbone_selects_supported_image_size(
    hub, model_name, expected_size, monkeypatch
):
    hub.content = save(timm.create_model(model_name).state_dict())
    write_csv('photos/labels.csv', ['image', 'candidates'], write_image_directory('photos', 18))
    train = Mock(side_effect=KeyboardInterrupt)
    monkeypatch.setattr('mmpll.apis.fit.fit_with_estimator', train)
    with pytest.raises(KeyboardInterrupt):
        mmpll.fit('photos/labels.csv', out='run', backbone=f'timm/{model_name}')
    runner = build_runner(load_config(train.call_args.args[0], {'work_dir': 'run'}))
    assert runner.dataset_metadata['input_shape'] == (3, expected_size, expected_size)
    assert runner.model.resized_input_size is None


def test_inherited_init_cfg_does_not_reset_pretrained_weights():
    weights = save_weights(VIT)
    overrides = make_backbone_overrides(
        type='PooledTimm', model_name=VIT, checkpoint_path='local.safetensors'
    )
    overrides['model.init_cfg'] = [{'type': 'Constant', 'layer': 'Linear', 'val': 0.5}]
    model = build_runner(make_tiny_config(CC, overrides, 32)).model.cpu()
    model.init_weights()
    name = 'blocks.0.attn.qkv.weight'
    assert torch.equal(model.backbone.timm_model.get_parameter(name), weights[name])
    assert (model.head.fc.weight == 0.5).all()
