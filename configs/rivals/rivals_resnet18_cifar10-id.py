# The method settings and augmentation of rivals_small-cnn_cifar10-id.py. It is estimated to take
# 5 minutes on an H100, from ABLE's measured throughput, and has not run on a GPU.
_base_ = [
    '../_base_/datasets/benchmark.py',
    '../_base_/models/resnet18.py',
    '../_base_/runtime.py',
    '../_base_/schedules/one-cycle.py',
    '../_base_/transforms.py',
]

model = dict(
    method=dict(
        type='Rivals', rival_weight=0.25, rival_evidence=0.5, entropy_weight=0.6, entropy_ramp=0.8
    )
)
train_cfg = dict(max_epochs=180)
optim_wrapper = dict(optimizer=dict(lr=0.2))
param_scheduler = dict(pct_start=0.1)
default_hooks = dict(checkpoint=dict(interval=25))

train_dataloader = dict(
    batch_size=512,
    dataset=dict(
        dataset=dict(
            name='cifar10',
            pipeline=[
                _base_.flip,
                _base_.zero_shift,
                dict(type='RandomColorJitter', brightness=0.2, contrast=0.3, saturation=0.3),
                dict(type='ClippedCutout', side=12),
            ],
        ),
    ),
)
test_dataloader = dict(dataset=dict(name='cifar10'))
