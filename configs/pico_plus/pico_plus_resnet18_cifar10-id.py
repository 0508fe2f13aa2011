_base_ = '../pico/pico_resnet18_cifar10-id.py'

model = dict(method=dict(type='PiCOPlus'))
