"""One round at the server: judge the clients in reach, aggregate, answer."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from waflnet.core.algorithm import Algorithm, Sender
from waflnet.core.runtime.participant import Participant, offers_in
from waflnet.core.runtime.playback import Inbox, Origin
from waflnet.core.scenario.sections.aggregation import grants_f
from waflnet.core.storage.journal import Event
from waflnet.core.transport.codec import Message
from waflnet.core.transport.inbox import ReceivedMessage
from waflnet.defense.pipeline import Pipeline
from waflnet.defense.registry import build_chain
from waflnet.server.algorithms import SERVER_ALGORITHMS
from waflnet.server.downloads import Downloads


class Server(Participant):
    def set_up(self) -> None:
        assert self.scenario.server
        specs, algorithm = self.scenario.server.defense, self.scenario.server.algorithm
        chain = build_chain(specs)
        granted = self.count_poisoned if grants_f(specs) else None
        self.pipeline = Pipeline(chain, self.layout, self.data, self.plan.rounds, granted)
        self.algorithm = SERVER_ALGORITHMS.instance(algorithm, Algorithm)
        self.remember("defense", specs, chain)
        self.remember("algorithm", [algorithm], [self.algorithm])
        #: Who is shut out, and why.
        self.bans: dict[str, str] = {}
        #: Why a client's last model was refused, until it has been told.
        self._refusals: dict[str, str] = {}
        self._downloads = Downloads(self.algorithm.rebases)

    def play(self, round: int) -> None:
        if self.schedule.exchange(round, True).contacts:
            self._answer(arrivals := self.begin_exchange(download=True).contacts)
            self.channel.receive(arrivals)
        clients = self.begin_exchange().contacts
        self.update(self.channel.receive(clients))
        self._answer(clients, served=[id for id in clients if self.schedule.trains_first(id, round)])

    def update(self, messages: dict[str, ReceivedMessage], trains: bool = False) -> None:
        offers = {
            k: offer for k, offer in offers_in(messages).items() if self.origin(k).sender not in self.bans
        }
        if self.origins:
            offers = self._downloads.rebased(offers, self.origins, self.model, self.layout)

        outcome = self.pipeline.mix(self.model, offers, self.sender, self.algorithm, self.round)
        self._downloads.version += bool(self.origins and outcome.accepted)
        self.model = outcome.model
        self.note_verdicts(outcome.verdicts, outcome.weights, outcome.notes)

        refusals = {
            self.origin(key).sender: v.reason for key, v in outcome.verdicts.items() if not v.accepted
        }
        self._refusals |= refusals
        if any(defense.bans for defense in self.pipeline.chain):
            self.bans.update(refusals)
            self.record.events += [Event("banned", client, reason) for client, reason in refusals.items()]

    def _answer(self, clients: Sequence[str], served: Sequence[str] = ()) -> None:
        """The global model goes to all but the banned, and those who were `served` in the download."""
        without, groups = {*self.bans, *served}, dict[tuple[bool, str], list[str]]()
        for id in clients:
            groups.setdefault((id in without, self._refusal(id)), []).append(id)
        for (silent, refusal), group in groups.items():
            self.channel.send(group, self._global_message(silent, refusal))

    def _refusal(self, client: str) -> str:
        return self._refusals.pop(client, "") or self.bans.get(client, "")

    def _global_message(self, silent: bool, refusal: str) -> Message:
        extras = self.algorithm.extras(self.round)
        return self.message(
            None if silent else self.offered(), extras, refusal=refusal, banned=tuple(self.bans)
        )

    def offered(self) -> Tensor:
        """What clients get as the global model."""
        return self.model

    def compose(self, peer: str) -> Message:
        self._downloads.note(peer, self.model)
        return self._global_message(peer in self.bans, self._refusal(peer))

    def arrive(self, inbox: Inbox, origin: Origin, received: ReceivedMessage, overheard: bool) -> None:
        """A fast client may have several uploads in one buffer."""
        inbox[str(len(inbox))] = origin._replace(version=self._downloads.uploaded(origin.sender)), received

    def sender(self, key: str) -> Sender:
        sender = super().sender(key)
        if self.origins:
            sender.staleness = self._downloads.version - self.origin(key).version
        return sender

    def state(self) -> dict[str, Any]:
        return super().state() | {
            "bans": self.bans,
            "refusals": self._refusals,
            "downloads": self._downloads.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._refusals = state.get("refusals", {})
        if "downloads" in state:
            self._downloads.restore(state["downloads"])
        if self.server_defense.matches(state["defense"]["recipe"]):
            self.bans.update(state["bans"])
