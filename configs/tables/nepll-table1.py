_base_ = ['_benchmarks.py', '_nepll-methods.py']

title = 'Instance-dependent candidates, as in Table 1 of NEPLL'

columns = [
    dict(_base_.benchmarks[data], config='../nepll/nepll_resnet18_{family}-id.py')
    for data in ['kmnist', 'fashion_mnist', 'cifar10', 'cifar100']
]

published = dict(
    source='Table 1 of He et al., ICCV 2023 (three trials)',
    figures={
        'CC': ['92.65 ± 0.12', '86.23 ± 0.15', '79.37 ± 0.28', '61.45 ± 0.33'],
        'PRODEN': ['96.18 ± 0.12', '88.32 ± 0.10', '86.54 ± 0.16', '64.27 ± 0.20'],
        'LWS': ['97.88 ± 0.26', '87.65 ± 0.13', '89.25 ± 0.19', '71.14 ± 0.25'],
        'PiCO': ['96.27 ± 0.14', '88.15 ± 0.06', '91.15 ± 0.18', '70.88 ± 0.12'],
        'CRDPLL': ['98.23 ± 0.10', '89.15 ± 0.08', '87.29 ± 0.25', '77.82 ± 0.12'],
        'ABLE': ['98.15 ± 0.10', '90.14 ± 0.15', '92.25 ± 0.18', '74.36 ± 0.29'],
        'IDGP': ['97.85 ± 0.25', '88.98 ± 0.39', '85.62 ± 0.21', '66.88 ± 0.37'],
        'NEPLL': ['98.35 ± 0.12', '92.81 ± 0.18', '95.04 ± 0.15', '78.67 ± 0.22'],
    },
)
