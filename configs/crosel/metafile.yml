Collections:
  - Name: CroSel
    README: configs/crosel/README.md

Models:
  - Name: crosel_resnet18_cifar10-id
    In Collection: CroSel
    Config: configs/crosel/crosel_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: crosel_resnet18_fashion-mnist-id
    In Collection: CroSel
    Config: configs/crosel/crosel_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: crosel_small-cnn_fashion-mnist-id
    In Collection: CroSel
    Config: configs/crosel/crosel_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
