_base_ = 'nepll_resnet18_mnist-id.py'

train_dataloader = dict(dataset=dict(candidates=dict(type='Uniform', q=0.4)))
