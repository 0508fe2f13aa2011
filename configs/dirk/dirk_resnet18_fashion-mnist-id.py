_base_ = '../proden/proden_resnet18_fashion-mnist-id.py'

model = dict(method=dict(type='DIRK'))
train_cfg = dict(max_epochs=500)
train_dataloader = dict(batch_size=64)
optim_wrapper = dict(optimizer=dict(lr=0.01, weight_decay=1e-3))
