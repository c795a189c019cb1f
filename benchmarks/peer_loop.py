"""A workload as a plain PyTorch loop in one process: FedAvg if it has a server, or else WAFL on a line."""

import torch
from peer_job import State, announce, arguments, sent, turns, use_threads

job, threads = arguments()
use_threads(threads)
shards = [job.shard(node) for node in range(job.nodes)]
shares = [len(x) / sum(len(x) for x, _ in shards) for x, _ in shards]


def weighted_sum(states: list[State], weights: list[float]) -> State:
    total = {key: tensor * weights[0] for key, tensor in states[0].items()}
    for state, weight in zip(states[1:], weights[1:], strict=True):
        torch._foreach_add_([*total.values()], [*state.values()], alpha=weight)
    return total


def wafl(states: list[State], node: int) -> State:
    near = [states[other] for other in (node - 1, node + 1) if 0 <= other < job.nodes]
    each = job.scenario["gossip"]["rate"] / (len(near) + 1)
    return weighted_sum([states[node], *near], [1 - each * len(near), *[each] * len(near)])


for _ in turns():
    models, average = [job.model() for _ in shards], job.start()
    for model in models:
        model.load_state_dict(average, strict=False)
    optimizers, states = [*map(job.optimizer, models)], [*map(sent, models)]
    for round in range(1, job.scenario["rounds"] + 1):
        mixed = [average if job.scenario["server"] else wafl(states, node) for node in range(job.nodes)]
        for model, optimizer, state, shard in zip(models, optimizers, mixed, shards, strict=True):
            model.load_state_dict(state, strict=False)
            job.train(model, optimizer, *shard)
        if job.scenario["server"]:
            average = weighted_sum(states, shares)
        announce(round)
    job.finish([average] if job.scenario["server"] else states)
