_base_ = '../pico/pico_resnet18_fashion-mnist-id.py'

model = dict(method=dict(type='PiCOPlus'))
