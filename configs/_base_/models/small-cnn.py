model = dict(type='PLLClassifier', backbone=dict(type='SmallCNN'))
