_base_ = '../proden/proden_resnet18_fashion-mnist-id.py'

model = dict(method=dict(type='PaPi', temperature=1, mixup_alpha=5))
train_cfg = dict(max_epochs=500)
optim_wrapper = dict(optimizer=dict(lr=0.05, weight_decay=1e-3))
