_base_ = [
    '../_base_/datasets/benchmark.py',
    '../_base_/models/resnet18.py',
    '../_base_/runtime.py',
    '../_base_/schedules/cosine.py',
    '../_base_/transforms.py',
]

runner_type = 'DualModelRunner'
custom_hooks = [dict(type='NESelectiveHook', gamma=0.6)]

train_dataloader = dict(
    dataset=dict(
        dataset=dict(name='cifar10', pipeline=[_base_.flip, _base_.zero_shift]),
        strong_pipeline=[_base_.rand_augment, _base_.flip, _base_.zero_shift],
    ),
)
test_dataloader = dict(dataset=dict(name='cifar10'))
