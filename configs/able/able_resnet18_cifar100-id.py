_base_ = 'able_resnet18_cifar10-id.py'

train_dataloader = dict(dataset=dict(dataset=dict(name='cifar100')))
test_dataloader = dict(dataset=dict(name='cifar100'))
