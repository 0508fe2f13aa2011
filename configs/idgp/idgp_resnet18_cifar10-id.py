_base_ = '../proden/proden_resnet18_cifar10-id.py'

model = dict(
    method=dict(
        type='IDGP',
        t1=1.95,
        t2=5.91,
        alpha=10,
        theta=1e-3,
        gamma=0.01,
        warm_up=3 / 500,
        three_views=True,
    )
)
train_cfg = dict(max_epochs=500)
optim_wrapper = dict(
    optimizer=dict(lr=0.05, weight_decay=1e-4),
    paramwise_cfg=dict(custom_keys={'method.auxiliary.': dict(lr_mult=0.2, decay_mult=0.1)}),
)
param_scheduler = None
