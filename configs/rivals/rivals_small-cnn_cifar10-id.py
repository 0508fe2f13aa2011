_base_ = '../proden/proden_small-cnn_cifar10-id.py'

model = dict(
    method=dict(
        type='Rivals', rival_weight=0.25, rival_evidence=0.5, entropy_weight=0.6, entropy_ramp=0.8
    )
)
# About the training time of CC's 90 epochs.
train_cfg = dict(max_epochs=70)
# The last two transforms delay the memorization of wrong candidates.
pipeline = [
    _base_.flip,
    _base_.zero_shift,
    dict(type='RandomColorJitter', brightness=0.2, contrast=0.3, saturation=0.3),
    dict(type='ClippedCutout', side=12),
]
train_dataloader = dict(batch_size=128, dataset=dict(dataset=dict(pipeline=pipeline)))
optim_wrapper = dict(optimizer=dict(_delete_=True, type='Float32Muon', lr=0.03))
param_scheduler = dict(
    _delete_=True,
    type='PeakedLR',
    pct_start=0.1,
    anneal_strategy='linear',
    convert_to_iter_based=True,
)
