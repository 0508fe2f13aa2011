Collections:
  - Name: IDGP
    README: configs/idgp/README.md

Models:
  - Name: idgp_resnet18_cifar10-id
    In Collection: IDGP
    Config: configs/idgp/idgp_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: idgp_resnet18_fashion-mnist-id
    In Collection: IDGP
    Config: configs/idgp/idgp_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: idgp_small-cnn_fashion-mnist-id
    In Collection: IDGP
    Config: configs/idgp/idgp_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
