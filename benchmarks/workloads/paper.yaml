# The WAFL paper's workload: 784-128-10 on full MNIST, with one epoch of Adam a round.
topology: {kind: line, nodes: 10}
rounds: 12
data: mnist
training: {self_epochs: 0}
