_base_ = '../proden/proden_resnet18_cifar10-id.py'

model = dict(method=dict(type='CRDPLL'))
train_dataloader = dict(batch_size=64)
