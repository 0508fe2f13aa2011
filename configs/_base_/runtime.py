custom_imports = dict(imports=['mmpll'])
default_scope = 'mmpretrain'
runner_type = 'PLLRunner'

default_hooks = dict(
    logger=dict(type='LoggerHook', interval=100, ignore_last=False),
    checkpoint=dict(type='CheckpointHook', interval=5, max_keep_ckpts=2),
)
visualizer = dict(type='UniversalVisualizer', vis_backends=[dict(type='LocalVisBackend')])
env_cfg = dict(cudnn_benchmark=True, dist_cfg=dict(backend='nccl'))
randomness = dict(seed=0)
