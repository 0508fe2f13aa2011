_base_ = '../proden/proden_resnet18_cifar10-id.py'

model = dict(method=dict(type='LWS'))
