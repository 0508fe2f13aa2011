_base_ = '../proden/proden_resnet18_fashion-mnist-id.py'

model = dict(
    method=dict(
        type='IDGP',
        t1=4.94,
        t2=4.42,
        alpha=100,
        theta=0.1,
        gamma=0.01,
        warm_up=5 / 500,
        three_views=True,
    )
)
train_cfg = dict(max_epochs=500)
optim_wrapper = dict(
    optimizer=dict(lr=0.001, weight_decay=1e-4),
    paramwise_cfg=dict(custom_keys={'method.auxiliary.': dict(lr_mult=1, decay_mult=10)}),
)
param_scheduler = None
