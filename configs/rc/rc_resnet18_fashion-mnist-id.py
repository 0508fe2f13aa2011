_base_ = '../proden/proden_resnet18_fashion-mnist-id.py'

model = dict(method=dict(type='RC'))
