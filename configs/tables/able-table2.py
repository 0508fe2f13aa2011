title = 'Ablations, as in Table 2 of ABLE'
note = 'Version 1 has no weights, version 2 no induced positives and version 3 no contrastive loss.'
seeds = [0, 1, 2, 3, 4]
against = 'ABLE'

columns = [
    dict(name='Fashion-MNIST', config='../able/able_resnet18_fashion-mnist-id.py'),
    dict(name='CIFAR-10', config='../able/able_resnet18_cifar10-id.py'),
]
rows = [
    dict(name='ABLE'),
    dict(name='Version 1', options={'model.head.weighting': 'uniform'}),
    dict(name='Version 2', options={'model.head.positives': 'views'}),
    dict(name='Version 3', options={'model.head.alpha': 0}),
]

published = dict(
    source='Table 2 of Xia et al., IJCAI 2022 (five trials)',
    figures={
        'ABLE': ['92.34 ± 0.09', '92.30 ± 0.24'],
        'Version 1': ['91.52 ± 0.12', '90.48 ± 0.26'],
        'Version 2': ['91.06 ± 0.25', '89.82 ± 0.24'],
        'Version 3': ['91.42 ± 0.12', '89.53 ± 0.28'],
    },
)
