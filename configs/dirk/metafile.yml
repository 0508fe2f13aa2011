Collections:
  - Name: DIRK
    README: configs/dirk/README.md

Models:
  - Name: dirk_resnet18_cifar10-id
    In Collection: DIRK
    Config: configs/dirk/dirk_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: dirk_resnet18_fashion-mnist-id
    In Collection: DIRK
    Config: configs/dirk/dirk_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: dirk_small-cnn_fashion-mnist-id
    In Collection: DIRK
    Config: configs/dirk/dirk_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
