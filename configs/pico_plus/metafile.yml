Collections:
  - Name: PiCO+
    README: configs/pico_plus/README.md

Models:
  - Name: pico_plus_resnet18_cifar10-id
    In Collection: PiCO+
    Config: configs/pico_plus/pico_plus_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: pico_plus_resnet18_cifar10-uniform
    In Collection: PiCO+
    Config: configs/pico_plus/pico_plus_resnet18_cifar10-uniform.py
    Metadata:
      Training Data: CIFAR-10
  - Name: pico_plus_resnet18_fashion-mnist-id
    In Collection: PiCO+
    Config: configs/pico_plus/pico_plus_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: pico_plus_small-cnn_fashion-mnist-id
    In Collection: PiCO+
    Config: configs/pico_plus/pico_plus_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
