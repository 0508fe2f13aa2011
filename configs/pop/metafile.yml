Collections:
  - Name: POP
    README: configs/pop/README.md

Models:
  - Name: pop_resnet18_cifar10-id
    In Collection: POP
    Config: configs/pop/pop_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: pop_resnet18_fashion-mnist-id
    In Collection: POP
    Config: configs/pop/pop_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: pop_small-cnn_fashion-mnist-id
    In Collection: POP
    Config: configs/pop/pop_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
