"""One round of an honest node, with or without a server in reach."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from waflnet.core.algorithm import Algorithm, Correction
from waflnet.core.layout import State
from waflnet.core.runtime.participant import Participant, offers_in
from waflnet.core.scenario import SERVER
from waflnet.core.scenario.sections.aggregation import grants_f
from waflnet.core.storage.journal import Event
from waflnet.core.transport.codec import Message
from waflnet.core.transport.inbox import ReceivedMessage
from waflnet.defense.base import Verdict
from waflnet.defense.consistency import check_consistency
from waflnet.defense.pipeline import Pipeline
from waflnet.defense.registry import build_chain
from waflnet.node.algorithms import PEER_ALGORITHMS
from waflnet.node.forces import forces
from waflnet.server.algorithms import SERVER_ALGORITHMS


class Node(Participant):
    def set_up(self) -> None:
        gossip, server = self.scenario.gossip, self.scenario.server
        chain = build_chain(gossip.defense)
        granted = self.count_poisoned if grants_f(gossip.defense) else None
        self.pipeline = Pipeline(chain, self.layout, self.data, self.plan.rounds, granted)
        self.algorithm = PEER_ALGORITHMS.instance(gossip.algorithm, Algorithm, rate=gossip.rate)
        self.remember("defense", gossip.defense, chain)
        self.remember("algorithm", [gossip.algorithm], [self.algorithm])
        #: The client's side of the server's algorithm.
        self.client = SERVER_ALGORITHMS.instance(server.algorithm, Algorithm) if server else Algorithm()
        if server:
            self.remember("client", [server.algorithm], [self.client])
        #: Who the server has shut out, as of its last answer.
        self.banned: tuple[str, ...] = ()
        self.recipients: set[str] = set()
        self._forces: dict[str, float] | None = None

    def start(self) -> None:
        if self.pipeline.observers and self.scenario.training.init == "independent":
            self.report_training(self.model * (self.model == self.new_trainer(SERVER).vector()))
        if epochs := self.scenario.training.self_epochs:
            self.learn(epochs)

    def play(self, round: int) -> None:
        trains_first = self.schedule.trains_first(self.id, round)
        self.choose_recipients()
        self.update(messages := self.exchange(download=trains_first), self.trains_alone)
        if trains_first:
            self.pull(self.exchange(upload=SERVER in offers_in(messages)).get(SERVER))

    def update(self, messages: dict[str, ReceivedMessage], trains: bool) -> None:
        start, answered = self.model, self.pull(messages.get(SERVER))  # θ += pull·(g − θ)
        pulled, offers = self.model, {id: offer for id, offer in offers_in(messages).items() if id != SERVER}

        mixed = self.pipeline.mix(pulled, self.trusted(offers), self.sender, self.algorithm, self.round)
        self.model = mixed.model  # θ += λ·Σ(θⱼ − θ)/(k + 1), over the k models that pass the defense
        self.note_verdicts(mixed.verdicts, mixed.weights, mixed.notes)

        if answered or offers or trains:
            self.learn(self.scenario.training.epochs)

        if self.evaluator.due(self.round.number):
            accepted = [(m, self.plan.poisoned(*self.origin(id)[:2])) for id, m in mixed.accepted.items()]
            self._forces = forces(start, pulled, mixed.model, self.model, accepted, self.algorithm.rate)

    def choose_recipients(self) -> None:
        self.recipients = {*self.algorithm.recipients(self.schedule.receivers(self.round.number), self.round)}

    def compose(self, peer: str) -> Message:
        if peer != SERVER:
            return self.message(self.model, self.algorithm.extras(self.round))
        return self.message(None if self.id in self.banned else self.model, self.client.extras(self.round))

    def exchange(self, download: bool = False, upload: bool = True) -> dict[str, ReceivedMessage]:
        """Its model goes to the peers that the algorithm has chosen, and to the server unless banned."""
        _, contacts, taps = self.begin_exchange(download)
        if (peers := [peer for peer in contacts if peer != SERVER]) or taps:
            self.offer(peers, taps)
        if SERVER in contacts:
            self.channel.send(
                [SERVER], self.compose(SERVER) if upload and not download else self.message(None)
            )
        return {
            id: message for id, message in self.channel.receive([*contacts, *taps]).items() if id not in taps
        }

    def offer(self, peers: Sequence[str], taps: Sequence[str] = ()) -> None:
        chosen = [peer for peer in peers if peer in self.recipients]
        chosen += [tap for tap in taps if self.schedule.overhears(tap, self.id, self.round.number, chosen)]
        self.send(chosen, self.model, self.algorithm.extras(self.round))
        self.send(sorted({*peers, *taps} - {*chosen}), None)

    def pull(self, answer: ReceivedMessage | None) -> bool:
        """Moves toward the global model, if the server has sent one."""
        if answer is None or self.scenario.server is None:
            return False
        if answer.message.refusal and self.id not in self.banned:
            self.record.events.append(Event("refused", SERVER, answer.message.refusal))
        self.banned = answer.message.banned
        if answer.message.kind != "model":
            return False
        offer = answer.problem or answer.message.state
        problem, model, extras = check_consistency(offer, self.layout, self.client.extras(self.round))
        if problem:
            self.refuse([SERVER], f"consistency: {problem}")
            return False
        self.client.download(extras, self.round)
        if pull := self.scenario.server.pull:
            if has_diverged := self.has_diverged():  # nothing of its model or its optimizer can be kept
                self.trainer.reset()
            theirs = self.layout.flatten(model)
            self.model = theirs if has_diverged or pull == 1 else self.model.lerp(theirs, pull)
        return True

    def trusted(self, offers: dict[str, State | str]) -> dict[str, State | str]:
        """With `gossip.trust_server`, the server's bans hold between peers too."""
        if not (self.banned and self.scenario.gossip.trust_server):
            return offers
        self.refuse([peer for peer in offers if peer in self.banned], "banned: the server shut it out")
        return {peer: offer for peer, offer in offers.items() if peer not in self.banned}

    @property
    def trains_alone(self) -> bool:
        wanted = (
            self.scenario.training.when_alone or self.algorithm.when_alone or self.id in self.plan.isolated
        )
        return wanted and self.scenario.present(self.id, self.round.number)

    def learn(self, epochs: int) -> None:
        """Both algorithms have a say in local training: the one between peers, and the server's."""

        def as_client(
            model: Tensor, correction: Correction | None = None, steps: int | None = None
        ) -> Tensor:
            first, first_steps = correction, steps

            def local(
                model: Tensor, correction: Correction | None = None, steps: int | None = None
            ) -> Tensor:
                return self.train(model, epochs, steps or first_steps, [*filter(None, (first, correction))])

            return self.client.train(model, local, self.round)

        before = self.model
        with self.timing_training():
            self.model = self.algorithm.train(before, as_client, self.round)
        self.report_training(before)

    def report_training(self, before: Tensor) -> None:
        for defense in self.pipeline.observers:
            defense.observe_training(before, self.model)

    def refuse(self, senders: list[str], reason: str) -> None:
        self.note_verdicts(dict.fromkeys(senders, Verdict(False, reason)), {})

    def measure(self) -> dict[str, Any] | None:
        forces, self._forces = self._forces, None
        return (super().measure() or {}) | {"forces": forces}

    def state(self) -> dict[str, Any]:
        return super().state() | {"banned": self.banned, "banned by": self.server_defense.text}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        if self.server_defense.matches(state["banned by"]):
            self.banned = tuple(state["banned"])
