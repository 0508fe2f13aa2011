_base_ = '../proden/proden_resnet18_fashion-mnist-id.py'

model = dict(method=dict(type='CRDPLL'))
train_dataloader = dict(batch_size=64)
