_base_ = 'able_resnet18_cifar100-id.py'

train_dataloader = dict(dataset=dict(candidates=dict(type='Hierarchical', q=0.5)))
