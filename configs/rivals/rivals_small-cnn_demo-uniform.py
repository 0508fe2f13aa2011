_base_ = 'rivals_small-cnn_fashion-mnist-id.py'

train_cfg = dict(max_epochs=20)
train_dataloader = dict(
    batch_size=128,
    dataset=dict(dataset=dict(name='demo'), candidates=dict(type='Uniform', q=0.4)),
)
test_dataloader = dict(dataset=dict(name='demo'))
