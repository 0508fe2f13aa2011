_base_ = [
    '../_base_/datasets/benchmark.py',
    '../_base_/models/resnet18.py',
    '../_base_/runtime.py',
    '../_base_/schedules/cosine.py',
    '../_base_/transforms.py',
]

model = dict(head=dict(type='ABLEHead', temperature=0.1, alpha=1.0))
train_cfg = dict(max_epochs=500)
optim_wrapper = dict(optimizer=dict(lr=0.01, weight_decay=1e-3))

train_dataloader = dict(
    batch_size=64,
    dataset=dict(
        dataset=dict(
            name='cifar10',
            pipeline=[_base_.resized_crop_32, _base_.flip, _base_.jitter, _base_.greyscale],
        ),
        strong_pipeline=[_base_.resized_crop_32, _base_.flip, _base_.rand_augment],
    ),
)
test_dataloader = dict(dataset=dict(name='cifar10'))
