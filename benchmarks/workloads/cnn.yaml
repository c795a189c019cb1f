# The built-in CNN between peers, with Adam.
topology: {kind: line, nodes: 10}
rounds: 5
data: {name: mnist, per_node: 1024}
model: cnn
training: {self_epochs: 0}
