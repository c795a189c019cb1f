"""Shared radios: a transfer runs at its link's speed over the number of transfers at its busier end."""

from dataclasses import dataclass

#: Virtual time counts in whole nanoseconds while it is planned, so that equal times are exactly equal.
SECOND = 10**9


@dataclass(eq=False, slots=True)
class Transfer:
    sender: int
    receiver: int
    size: int
    #: The round and the sender's version at its departure.
    round: int
    version: int
    delay: int
    is_lost: bool
    #: In bytes a nanosecond: that of the link, or 0 without a limit; and its share of it since `since`, when
    #: `left` bytes were to go.
    speed: float
    rate: float = 0.0
    since: int = 0
    left: float = 0.0
    #: When its last byte will have left. None once that has happened.
    due: int | None = None

    def bytes_sent(self, now: int) -> int:
        return (
            self.size if self.due is None else round(self.size - self.left + self.rate * (now - self.since))
        )


class Radios:
    """Sending and receiving do not disturb each other."""

    def __init__(self, participants: int) -> None:
        self._sending: list[list[Transfer]] = [[] for _ in range(participants)]
        self._receiving: list[list[Transfer]] = [[] for _ in range(participants)]
        #: The transfers that have begun or ended since the radios were last shared out.
        self.changed: list[Transfer] = []

    def add(self, transfer: Transfer, now: int) -> None:
        transfer.since, transfer.left, transfer.due = now, transfer.size, -1
        self._sending[transfer.sender].append(transfer)
        self._receiving[transfer.receiver].append(transfer)
        self.changed.append(transfer)

    def remove(self, transfer: Transfer) -> None:
        if transfer.due is not None:
            self._sending[transfer.sender].remove(transfer)
            self._receiving[transfer.receiver].remove(transfer)
            transfer.due = None
            self.changed.append(transfer)

    def rescheduled(self, now: int) -> list[Transfer]:
        """Shares the radios anew after all that has happened at one instant, and gives what that affects."""
        sending, receiving, affected = self._sending, self._receiving, []
        senders, receivers = {}, {}
        for transfer in self.changed:
            senders[transfer.sender] = sending[transfer.sender]
            receivers[transfer.receiver] = receiving[transfer.receiver]
        self.changed.clear()
        for group in (*senders.values(), *receivers.values()):
            for transfer in group:
                out, into = len(sending[transfer.sender]), len(receiving[transfer.receiver])
                if (rate := transfer.speed / (out if out > into else into)) != transfer.rate:
                    left = transfer.left - transfer.rate * (now - transfer.since)
                    transfer.left, transfer.since, transfer.rate = left if left > 0 else 0.0, now, rate
                    transfer.due = now + (round(transfer.left / rate) or 1)
                    affected.append(transfer)
        return affected
