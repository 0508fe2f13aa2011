_base_ = '../_base_/runtime.py'

model = dict(type='PLLClassifier', backbone=dict(type='VectorMLP'), method=dict(type='PRODEN'))
train_dataloader = dict(
    batch_size=128,
    dataset=dict(
        type='PartialLabelDataset',
        dataset=dict(type='Tabular', name='Lost', split='train', trial=0),
        candidates=dict(type='Given'),
    ),
)
test_dataloader = dict(
    batch_size=256,
    dataset=dict(
        type='Tabular', name='Lost', split='test', trial=0, pipeline=[dict(type='PackInputs')]
    ),
)
train_cfg = dict(by_epoch=True, max_epochs=100)
optim_wrapper = dict(optimizer=dict(type='Adam', lr=1e-3, weight_decay=1e-5))
default_hooks = dict(checkpoint=dict(interval=-1))
