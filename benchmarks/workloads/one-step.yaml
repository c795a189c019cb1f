# One gradient a round with worker momentum, as in the literature on Byzantine robustness.
topology: {kind: none, nodes: 20}
server: {defense: {kind: trimmed-mean, f: 4}, algorithm: {kind: dsgd, momentum: 0.9}}
rounds: 80
data: {name: mnist, partition: iid}
model: {kind: mlp, hidden: [100]}
training: {lr: 0.1, batch_size: 32, self_epochs: 0}
