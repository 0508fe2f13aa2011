_base_ = 'nepll_resnet18_cifar10-id.py'

train_dataloader = dict(
    dataset=dict(
        dataset=dict(name='fashion_mnist', pipeline=[_base_.flip, _base_.reflect_shift]),
        strong_pipeline=[_base_.flip, _base_.reflect_shift, _base_.cutout],
    ),
)
test_dataloader = dict(dataset=dict(name='fashion_mnist'))
