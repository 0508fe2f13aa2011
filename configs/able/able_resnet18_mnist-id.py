_base_ = 'able_resnet18_fashion-mnist-id.py'

train_dataloader = dict(dataset=dict(dataset=dict(name='mnist')))
test_dataloader = dict(dataset=dict(name='mnist'))
