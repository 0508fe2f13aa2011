title = 'Ablations, as in Table 3 of NEPLL'
against = 'NEPLL'

columns = [dict(name='CIFAR-10', config='../nepll/nepll_resnet18_cifar10-id.py')]
rows = [
    dict(name='No consistency', options={'custom_hooks.0.consistency': False}),
    dict(name='No mix-up', options={'custom_hooks.0.mixup': False}),
    dict(name='No complementary loss', options={'custom_hooks.0.complementary': False}),
    dict(name='Fixed thresholds', options={'custom_hooks.0.fixed_thresholds': (1e-3, 1e-2)}),
    dict(name='No UD samples in stage 2', options={'custom_hooks.0.admit': ('class',)}),
    dict(name='Only the WD samples of stage 1', options={'custom_hooks.0.admit': ()}),
    dict(name='NEPLL'),
]

published = dict(
    source='Table 3 of He et al., ICCV 2023 (three trials; its Table 1 gives 95.04 for NEPLL)',
    figures={
        'No consistency': ['94.35 ± 0.23'],
        'No mix-up': ['94.46 ± 0.18'],
        'No complementary loss': ['95.20 ± 0.12'],
        'Fixed thresholds': ['94.58 ± 0.18'],
        'No UD samples in stage 2': ['93.89 ± 0.24'],
        'Only the WD samples of stage 1': ['94.12 ± 0.20'],
        'NEPLL': ['95.62 ± 0.15'],
    },
)
