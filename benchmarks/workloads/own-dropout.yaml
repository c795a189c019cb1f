# The WAFL paper's workload with a user's module that the accelerated step does not take.
topology: {kind: line, nodes: 10}
rounds: 8
data: mnist
model: models.py:DropoutModel
training: {self_epochs: 0}
