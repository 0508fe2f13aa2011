_base_ = '../proden/proden_resnet18_fashion-mnist-id.py'

model = dict(method=dict(type='POP'))
train_cfg = dict(max_epochs=500)
optim_wrapper = dict(optimizer=dict(lr=0.05, weight_decay=1e-3))
param_scheduler = dict(_delete_=True, type='StagedLR', shares=(0.2, 0.3))
