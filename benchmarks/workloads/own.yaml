# The WAFL paper's workload with a user's module.
topology: {kind: line, nodes: 10}
rounds: 8
data: mnist
model: models.py:UsersModel
training: {self_epochs: 0}
