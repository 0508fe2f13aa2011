# Each set is the true label alone, and CC is then the ordinary cross-entropy.
_base_ = '../cc/cc_resnet18_cifar10-id.py'

train_dataloader = dict(dataset=dict(candidates=dict(type='Uniform', q=0)))
