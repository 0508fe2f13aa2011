_base_ = '../proden/proden_small-cnn_fashion-mnist-id.py'

model = dict(method=dict(type='Rivals'))
optim_wrapper = dict(optimizer=dict(_delete_=True, type='Float32Muon', lr=0.03))
param_scheduler = dict(pct_start=0.1, anneal_strategy='linear')
