"""Flower's strategies for the rules that it shares with waflnet, from received arrays to their aggregate."""

import logging
from collections.abc import Sequence

from flwr.app import ArrayRecord, Message, Metadata, MetricRecord, RecordDict
from flwr.serverapp import strategy

from waflnet.core.layout import State

logging.getLogger("flwr").setLevel(logging.ERROR)


def strategies(senders: int) -> dict[str, strategy.FedAvg]:
    """With f = 1, waflnet's default."""
    return {
        "none": strategy.FedAvg(),
        "median": strategy.FedMedian(),
        "trimmed-mean": strategy.FedTrimmedAvg(beta=1.5 / senders),
        "krum": strategy.Krum(num_malicious_nodes=1),
        "multi-krum": strategy.MultiKrum(num_malicious_nodes=1, num_nodes_to_select=senders - 1),
        "bulyan": strategy.Bulyan(num_malicious_nodes=1),
    }


def records(states: Sequence[State]) -> list[ArrayRecord]:
    return [ArrayRecord(dict(state)) for state in states]


def aggregate(rule: strategy.FedAvg, models: Sequence[ArrayRecord]) -> None:
    """Some strategies empty the records that they are given, so each call gets new ones of the same bytes."""
    replies = [
        Message(
            RecordDict({"arrays": ArrayRecord(dict(model)), "metrics": MetricRecord({"num-examples": 1})}),
            metadata=Metadata(1, "", sender, 0, "", "", 0, 3600, "train"),
        )
        for sender, model in enumerate(models)
    ]
    assert rule.aggregate_train(1, replies)[0]
