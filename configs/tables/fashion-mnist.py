_base_ = '_all-methods.py'

title = 'Every method on Fashion-MNIST, with small-cnn'

config = '../proden/proden_small-cnn_fashion-mnist-id.py'
columns = [
    dict(name='instance-dependent', config=config),
    dict(name='uniform-0.4', config=config, candidates=dict(type='Uniform', q=0.4)),
]
