"""Where participants listen, and the keys by which they know each other. Each launch has new keys."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import zmq
from pydantic import BaseModel

from waflnet.core.errors import InputError
from waflnet.core.files import write_text
from waflnet.core.storage.folder import RunFolder
from waflnet.core.transport.ipc import private_folder, remove_abandoned


class Address(BaseModel):
    #: The name or address that others connect to, and the local one to listen on if that differs.
    host: str = "127.0.0.1"
    bind: str | None = None
    #: 0 until the participant has picked a free port.
    port: int = 0


class Network(BaseModel):
    """The public half of a launch: `network.json`."""

    launch: str
    #: The plan that the keys were made for.
    fingerprint: str
    public_keys: dict[str, str]
    addresses: dict[str, Address]
    #: All were listening before any began, so nobody needs time to start.
    started_together: bool = False
    #: No launcher watches, so each participant deletes its own old checkpoints.
    by_hand: bool = False
    #: The folder of the Unix sockets that stand in for `addresses`, if all participants are on one host.
    ipc: Path | None = None

    @classmethod
    def create(cls, folder: RunFolder, fingerprint: str, addresses: Mapping[str, Address]) -> Self:
        """Write a secret key for each participant, readable by its owner alone, and `network.json`."""
        public = {}
        for id in addresses:
            public_key, secret_key = zmq.curve_keypair()
            folder.key(id).parent.mkdir(parents=True, exist_ok=True)
            folder.key(id).unlink(missing_ok=True)
            folder.key(id).touch(0o600, exist_ok=False)
            folder.key(id).write_bytes(secret_key)
            public[id] = public_key.decode()
        network = cls(
            launch=secrets.token_hex(8),
            fingerprint=fingerprint,
            public_keys=public,
            addresses=dict(addresses),
        )
        network.save(folder)
        return network

    @classmethod
    def open(cls, folder: RunFolder) -> Self:
        if not folder.network.exists():
            raise InputError(f"{folder.path} has no keys: its run has ended, or it is not a bundle")
        return cls.model_validate_json(folder.network.read_bytes())

    def save(self, folder: RunFolder) -> None:
        write_text(folder.network, self.model_dump_json(indent=1))

    def with_ports(self, ports: Mapping[str, int]) -> Self:
        changed = {id: self.addresses[id].model_copy(update={"port": port}) for id, port in ports.items()}
        addresses = self.addresses | changed if changed else self.addresses
        return self.model_copy(update={"addresses": addresses, "started_together": True})

    def secret_key(self, folder: RunFolder, id: str) -> bytes:
        if not folder.key(id).exists():
            raise InputError(f"{folder.path} does not hold the key of {id}: start it from its own bundle")
        secret = folder.key(id).read_bytes().strip()
        if len(secret) != 40 or zmq.curve_public(secret).decode() != self.public_keys[id]:
            raise InputError(f"{folder.key(id)} is not the key of {id} in this launch")
        return secret


@contextmanager
def on_one_host(folder: RunFolder) -> Iterator[None]:
    """Participants that are started inside talk through Unix sockets, where the system has them."""
    network = Network.open(folder)
    with private_folder(len(network.addresses)) as network.ipc:
        network.save(folder)
        yield


def forget_keys(folder: RunFolder, ids: Iterable[str]) -> None:
    remove_abandoned()
    for path in (folder.network, *map(folder.key, ids)):
        path.unlink(missing_ok=True)
