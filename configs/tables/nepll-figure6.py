title = 'One parameter at a time, as in Figure 6 of NEPLL'
note = (
    "NEPLL has gamma=0.6, phi1=60, phi2=300 and beta=1. The paper's text does not list its other "
    "values, so these are mmpll's. phi1 and phi2 count epochs out of 450."
)
against = 'NEPLL'

columns = [dict(name='CIFAR-10', config='../nepll/nepll_resnet18_cifar10-id.py')]
rows = [
    dict(name='NEPLL'),
    *(
        dict(name=f'{symbol}={value}', options={f'custom_hooks.0.{key}': value / scale})
        for symbol, key, scale, values in [
            ('gamma', 'gamma', 1, [0.2, 0.4, 0.8]),
            ('phi1', 'selection_start', 450, [20, 40, 100]),
            ('phi2', 'thresholding_start', 450, [200, 250, 350]),
            ('beta', 'beta', 1, [0.5, 2, 4]),
        ]
        for value in values
    ),
]
