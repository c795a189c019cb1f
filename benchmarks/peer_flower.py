"""A workload in Flower's simulation engine. Flower has no gossip, so it always runs FedAvg.

Each worker keeps its model and the data in memory. A client's optimizer is new in each round, as usual there.
"""

import os
from functools import cache

import psutil
import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from peer_job import Job, announce, arguments, sent, turns, use_threads

client, server = ClientApp(), ServerApp()


@cache
def worker(folder: str) -> tuple[Job, torch.nn.Module, list[tuple[torch.Tensor, torch.Tensor]]]:
    job = Job.open(folder)
    return job, job.model(), [job.shard(node) for node in range(job.nodes)]


@client.train()
def train(message: Message, context: Context) -> Message:
    use_threads(message.content["config"]["threads"])
    job, model, shards = worker(message.content["config"]["folder"])
    model.load_state_dict(message.content["arrays"].to_torch_state_dict(), strict=False)
    x, y = shards[context.node_config["partition-id"]]
    job.train(model, job.optimizer(model), x, y)
    reply = {"arrays": ArrayRecord(sent(model)), "metrics": MetricRecord({"num-examples": len(x)})}
    return Message(RecordDict(reply), reply_to=message)


def count_replies(replies: list[RecordDict], _: str) -> MetricRecord:
    return MetricRecord({"replies": len(replies)})


@server.main()
def serve(grid: Grid, _: Context) -> None:
    job, threads = arguments()
    grid.pull_interval = 0.01  # by default it looks for replies only every 0.1 s
    everybody = {"min_train_nodes": job.nodes, "min_available_nodes": job.nodes}
    for _ in turns():
        result = FedAvg(fraction_evaluate=0, train_metrics_aggr_fn=count_replies, **everybody).start(
            grid,
            ArrayRecord(job.start()),
            job.scenario["rounds"],
            train_config=ConfigRecord({"folder": str(job.folder), "threads": threads}),
            evaluate_fn=lambda round, _: announce(round),
        )
        replies = sum(metrics["replies"] for metrics in result.train_metrics_clientapp.values())
        if replies != job.nodes * job.scenario["rounds"]:
            os._exit(1)  # Flower goes on without a client that has failed
        job.finish([result.arrays.to_torch_state_dict()])


if __name__ == "__main__":
    import peer_flower  # by its name, so that workers import the module and its cache lives on

    job, threads = arguments()
    backend = {
        "client_resources": {"num_cpus": threads, "num_gpus": 0.0},
        "init_args": {"num_cpus": len(psutil.Process().cpu_affinity()), "include_dashboard": False},
    }
    run_simulation(peer_flower.server, peer_flower.client, job.nodes, backend_config=backend)
