_base_ = '_benchmarks.py'

title = 'The weight of the contrastive loss, as in Figure 3 of ABLE'
seeds = [0, 1, 2, 3, 4]
against = 'ABLE (alpha=1.0)'

columns = [
    dict(_base_.benchmarks[data], config='../able/able_resnet18_{family}-id.py')
    for data in ['fashion_mnist', 'cifar10']
]
rows = [dict(name='ABLE', sweep={'model.head.alpha': [0.01, 0.1, 0.5, 1.0, 5.0, 10.0]})]
