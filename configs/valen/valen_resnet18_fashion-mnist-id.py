_base_ = '../proden/proden_resnet18_fashion-mnist-id.py'

model = dict(method=dict(type='VALEN'))
train_cfg = dict(max_epochs=500)
optim_wrapper = dict(optimizer=dict(lr=0.01, weight_decay=1e-4))
param_scheduler = None
