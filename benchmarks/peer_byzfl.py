"""The workload `one-step` with ByzFL's own Client and Server, in the order of its benchmark's loop."""

from collections.abc import Iterator

import torch
from byzfl import Client, Server
from peer_job import announce, arguments, turns, use_threads
from torch.utils.data import DataLoader, TensorDataset


class Batches(DataLoader):
    """ByzFL insists on a DataLoader. This one takes a batch from tensors in memory in one step."""

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        x, y = self.dataset.tensors
        return ((x.index_select(0, rows), y[rows]) for rows in torch.randperm(len(x)).split(self.batch_size))


job, threads = arguments()
use_threads(threads)
loaders = [Batches(TensorDataset(*job.shard(node)), job.training["batch_size"]) for node in range(job.nodes)]
common = {"model_name": "fc_mnist", "device": "cpu"}  # 784-100-10
of_client = {
    "loss_name": "NLLLoss",
    "LabelFlipping": False,
    "nb_labels": 10,
    "momentum": job.scenario["server"]["algorithm"]["momentum"],
    "store_per_client_metrics": False,
}
of_server = {
    "test_loader": loaders[0],
    "optimizer_name": "SGD",
    "optimizer_params": {"fused": True},
    "learning_rate": job.training["lr"],
    "weight_decay": 0.0,
    "milestones": [],
    "learning_rate_decay": 1.0,
    "aggregator_info": {"name": "TrMean", "parameters": {"f": job.scenario["server"]["defense"][0]["f"]}},
    "pre_agg_list": [],
}

for _ in turns():
    server, start = Server(common | of_server), job.start()
    clients = [Client(common | of_client | {"training_dataloader": loader}) for loader in loaders]
    server.set_parameters(torch.nn.utils.parameters_to_vector(start.values()))
    for round in range(1, job.scenario["rounds"] + 1):
        state = server.get_dict_parameters()
        for client in clients:
            client.set_model_state(state)
            client.compute_gradients()
        server.update_model_with_gradients([client.get_flat_gradients_with_momentum() for client in clients])
        announce(round)
    job.finish([dict(zip(start, server.get_dict_parameters().values(), strict=True))])
