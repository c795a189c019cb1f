# For the memory of each further node: the difference between two sizes of this ring.
topology: {kind: ring, nodes: 60}
rounds: 12
data: {name: mnist, partition: iid, per_node: 60}
