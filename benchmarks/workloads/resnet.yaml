# torchvision's ResNet-18 on CIFAR-10 with random crops and flips. A message has 45 MB.
topology: {kind: none, nodes: 4}
server: {defense: none}
rounds: 4
data: {name: cifar10, partition: iid, per_node: 320, normalize: true, augment: [crop, flip]}
model: resnet18
training: {optimizer: {kind: sgd, momentum: 0.9, weight_decay: 0.0005}, lr: 0.01, self_epochs: 0}
