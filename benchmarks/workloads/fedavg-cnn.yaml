# The FedAvg paper's CNN, with that paper's share of 600 samples and batch of 50.
topology: {kind: none, nodes: 6}
server: {defense: none}
rounds: 4
data: {name: mnist, partition: iid, per_node: 600}
model: models.py:FedAvgCNN
training: {optimizer: sgd, lr: 0.05, batch_size: 50, self_epochs: 0}
