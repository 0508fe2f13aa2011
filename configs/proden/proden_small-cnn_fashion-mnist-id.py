_base_ = [
    '../_base_/datasets/benchmark.py',
    '../_base_/models/small-cnn.py',
    '../_base_/runtime.py',
    '../_base_/schedules/one-cycle.py',
    '../_base_/transforms.py',
]

model = dict(method=dict(type='PRODEN'))

train_dataloader = dict(
    dataset=dict(
        dataset=dict(
            name='fashion_mnist', pipeline=[_base_.flip, dict(type='RandomShift', padding=1)]
        ),
    ),
)
test_dataloader = dict(dataset=dict(name='fashion_mnist'))
