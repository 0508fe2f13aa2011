title = 'Encoders on CIFAR-10, as in Table 3 of ABLE'
seeds = [0, 1, 2, 3, 4]

columns = [
    dict(name='ResNet-18', config='../able/able_resnet18_cifar10-id.py'),
    *(
        dict(
            name=f'ResNet-{depth}',
            config='../able/able_resnet18_cifar10-id.py',
            options={'model.backbone.depth': depth, 'model.head.hidden_channels': 512},
        )
        for depth in [34, 50]
    ),
]
rows = [dict(name='ABLE')]

published = dict(
    source='Table 3 of Xia et al., IJCAI 2022 (five trials)',
    figures={
        'Supervised': ['97.19 ± 0.13', '97.72 ± 0.14', '98.24 ± 0.10'],
        'ABLE': ['92.30 ± 0.24', '92.59 ± 0.20', '92.94 ± 0.24'],
    },
)
