_base_ = 'proden_mlp_lost.py'

train_dataloader = dict(dataset=dict(dataset=dict(name='BirdSong')))
test_dataloader = dict(dataset=dict(name='BirdSong'))
