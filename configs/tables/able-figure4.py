title = 'Batch size and length of training on CIFAR-10, as in Figure 4 of ABLE'
note = "The paper's text does not list its values, so this grid is mmpll's."
seeds = [0, 1, 2, 3, 4]

columns = [
    dict(
        name=f'{epochs} epochs',
        config='../able/able_resnet18_cifar10-id.py',
        options={'train_cfg.max_epochs': epochs},
    )
    for epochs in [200, 300, 400, 500]
]
rows = [dict(name='ABLE', sweep={'train_dataloader.batch_size': [32, 64, 128, 256]})]
