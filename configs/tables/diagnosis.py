title = 'What holds DIRK, CroSel and PiCO+ back on a short schedule'
seeds = [0]

dataset = 'train_dataloader.dataset'
options = {
    f'{dataset}.dataset.indices': 2000,
    'train_dataloader.batch_size': 64,
    'train_cfg.max_epochs': 20,
}
columns = [
    dict(
        name='uniform-0.4',
        config='../proden/proden_small-cnn_fashion-mnist-id.py',
        candidates=dict(type='Uniform', q=0.4),
    )
]
weak_view = [dict(type='RandomFlip', prob=0.5), dict(type='RandomShift', padding=1)]
rows = [
    dict(name='PRODEN', method='proden'),
    dict(name='DIRK', method='dirk'),
    dict(name='DIRK, weak view', method='dirk', options={f'{dataset}.strong_pipeline': weak_view}),
    dict(name='PiCO+', method='pico_plus', sweep={'model.method.reliable_share': [0.6, 1]}),
    dict(name='CroSel', method='crosel', sweep={'model.method.temperature': [0.5, 1]}),
]
