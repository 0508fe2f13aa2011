Collections:
  - Name: PiCO
    README: configs/pico/README.md

Models:
  - Name: pico_resnet18_cifar10-id
    In Collection: PiCO
    Config: configs/pico/pico_resnet18_cifar10-id.py
    Metadata:
      Training Data: CIFAR-10
  - Name: pico_resnet18_fashion-mnist-id
    In Collection: PiCO
    Config: configs/pico/pico_resnet18_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
  - Name: pico_small-cnn_fashion-mnist-id
    In Collection: PiCO
    Config: configs/pico/pico_small-cnn_fashion-mnist-id.py
    Metadata:
      Training Data: Fashion-MNIST
