_base_ = 'able_resnet18_cifar10-id.py'

train_dataloader = dict(
    dataset=dict(
        dataset=dict(name='fashion_mnist', pipeline=[_base_.resized_crop_28, _base_.flip]),
        strong_pipeline=[_base_.resized_crop_28, _base_.flip, _base_.jitter],
    ),
)
test_dataloader = dict(dataset=dict(name='fashion_mnist'))
