# Under NEPLL's scheme, as that paper ran its baselines.
_base_ = '../nepll/nepll_resnet18_cifar10-id.py'

runner_type = 'PLLRunner'
custom_hooks = []
model = dict(method=dict(type='PRODEN'))
