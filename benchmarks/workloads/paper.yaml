# The WAFL paper's workload: 784-128-10 on full MNIST, with one epoch of Adam a round.
topology: {kind: line, nodes: 10}
rounds: 10
data: mnist
training: {self_epochs: 0}
