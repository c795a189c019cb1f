# LeNet on CIFAR-10 with FedAvg.
topology: {kind: none, nodes: 10}
server: {defense: none}
rounds: 6
data: {name: cifar10, partition: iid, per_node: 500, normalize: true}
model: models.py:LeNet
training: {optimizer: {kind: sgd, momentum: 0.9}, lr: 0.02, batch_size: 32, epochs: 2, self_epochs: 0}
