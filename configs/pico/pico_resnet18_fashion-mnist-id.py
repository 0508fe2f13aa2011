_base_ = '../able/able_resnet18_fashion-mnist-id.py'

model = dict(head=dict(_delete_=True, type='PLLHead'), method=dict(type='PiCO'))
train_cfg = dict(max_epochs=800)
train_dataloader = dict(batch_size=256)
