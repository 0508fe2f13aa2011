model = dict(backbone=dict(type='SmallCNN', channels=(4, 4, 4), out_channels=8))
