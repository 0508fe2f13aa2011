_base_ = 'proden_mlp_lost.py'

train_dataloader = dict(dataset=dict(dataset=dict(name='MSRCv2')))
test_dataloader = dict(dataset=dict(name='MSRCv2'))
