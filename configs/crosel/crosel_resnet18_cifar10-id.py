_base_ = '../proden/proden_resnet18_cifar10-id.py'

runner_type = 'DualModelRunner'
model = dict(method=dict(type='CroSel'))
train_cfg = dict(max_epochs=200)
train_dataloader = dict(batch_size=64)
optim_wrapper = dict(optimizer=dict(lr=0.1, weight_decay=1e-4))
param_scheduler = dict(_delete_=True, type='StagedLR', shares=(0.5, 0.75))
