title = 'Kind and output width of the projector, as in Figure 5 of ABLE'
note = "The paper's text does not list its widths, so these are mmpll's."
seeds = [0, 1, 2, 3, 4]
against = 'Nonlinear (embedding_channels=128)'

widths = {'model.head.embedding_channels': [32, 64, 128, 256, 512]}
columns = [dict(name='CIFAR-10', config='../able/able_resnet18_cifar10-id.py')]
rows = [
    dict(name='Nonlinear', sweep=widths),
    dict(name='Linear', options={'model.head.projector': 'linear'}, sweep=widths),
    dict(name='None', options={'model.head.projector': 'none'}),
]
