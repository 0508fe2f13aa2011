_base_ = 'rivals_resnet18_cifar10-id.py'

train_dataloader = dict(dataset=dict(dataset=dict(name='fashion_mnist')))
test_dataloader = dict(dataset=dict(name='fashion_mnist'))
