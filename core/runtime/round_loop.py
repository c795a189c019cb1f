"""What every participant does: listen, go on from the last checkpoint, play every round, save its model."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, pairwise

from waflnet.core.errors import InputError
from waflnet.core.files import exclusive
from waflnet.core.plugins import loader
from waflnet.core.runtime.allocator import keep_large_models, release_memory, tune_allocator
from waflnet.core.runtime.participant import Participant
from waflnet.core.runtime.plan import Plan, version_clashes
from waflnet.core.runtime.schedule import Schedule
from waflnet.core.scenario.specs import plugins_of
from waflnet.core.seeds import derive, reseed, torch_generators
from waflnet.core.storage import checkpoint
from waflnet.core.storage.journal import Journal
from waflnet.core.storage.opened_files import record_opened_files
from waflnet.core.training.step import use_threads
from waflnet.core.transport.network import Network
from waflnet.core.transport.sockets import Sockets
from waflnet.core.transport.transport import Transport

#: Is told the port that the participant listens on, and returns once it knows everybody's.
Rendezvous = Callable[[int], Network]
#: The seconds on the wall clock and of processor time since it was last asked.
Laps = Iterator[tuple[float, float]]
MIB = 2**20


def run_rounds(
    role: type[Participant], plan: Plan, id: str, network: Network, rendezvous: Rendezvous | None
) -> None:
    folder, faults = plan.folder, plan.scenario.faults
    _check_match(plan, network)
    secret = network.secret_key(folder, id)
    use_threads(plan.scenario.training.threads)
    tune_allocator(plan)
    loader.use_copies(plan.code, folder.plan / "code")
    # Room for a header, and for a model of another shape, so that the consistency filter gets to see it.
    limit = plan.model_bytes + min(4 * plan.model_bytes, 64 * MIB) + 4 * MIB
    with exclusive(folder.part(id) / "lock", f"{plan.name(id)} is running already", wait=3):
        sockets = Sockets(id, secret, network, limit, is_hub=plan.roles[id] == "server")
        if rendezvous:
            sockets.learn_ports(network := rendezvous(sockets.port))
        if plugins_of(plan.scenario):  # only now, since the passwords are no input of the run
            record_opened_files(folder, id, plan.code)
        last = max(folder.checkpoints(id), default=None)
        saved = None if last is None else checkpoint.load(folder, id, last)
        folder.done(id).unlink(missing_ok=True)
        journal, schedule = Journal(folder.journal(id), -1 if last is None else last), Schedule(plan, id)
        start_timeout = 0 if network.started_together else faults.start_timeout
        run = f"{network.launch}/{plan.fingerprint}"
        with closing(
            Transport(sockets, run, limit, schedule.links_in, plan.timeout, start_timeout, journal.pulse)
        ) as transport:
            _seed(plan.scenario.seed, id, "start")
            participant = role(plan, id, schedule, transport)
            keep_large_models(plan, participant.model.nbytes)
            laps = _laps()
            if saved is None:
                _play(participant, 0, transport, journal, laps)
            else:
                participant.restore(saved)
                del saved
            for round in schedule.rounds_after(max(last or 0, plan.branched_at)):
                if _play(participant, round, transport, journal, laps) and network.by_hand:
                    _thin_checkpoints(plan, id)
            journal.sync()
            if plan.roles[id] != "attacker":
                checkpoint.save_tensors(
                    participant.trainer.final_state(participant.model), folder.final_model(id)
                )
            release_memory(plan)
            transport.finish()
        folder.done(id).touch()


def _check_match(plan: Plan, network: Network) -> None:
    if network.fingerprint != plan.fingerprint or plan.fingerprint != plan.digest():
        raise InputError(f"the scenario in {plan.folder.path} is not the one that its keys were made for")
    for name, here, planned in version_clashes(plan.versions):
        raise InputError(f"{name} is {here} here, but the run was planned with {planned}")


def _laps() -> Laps:
    """No time is left out between two laps, so a participant's rounds add up to its run."""
    times = iter(lambda: (time.perf_counter(), time.process_time()), None)
    return ((now[0] - then[0], now[1] - then[1]) for then, now in pairwise(chain([next(times)], times)))


def _play(participant: Participant, round: int, transport: Transport, journal: Journal, laps: Laps) -> bool:
    """Whether the round ended with a checkpoint."""
    plan = participant.plan
    if participant.may_draw:
        _seed(plan.scenario.seed, participant.id, round)
    record = participant.run(round)
    played = time.perf_counter()
    if participant.evaluator.due(round) and (measured := participant.measure()):
        record.metrics, record.evaluation = measured.pop("metrics"), measured
    record.events += transport.events()
    record.evaluated = time.perf_counter() - played
    record.seconds, record.cpu = next(laps)
    journal.append(record)
    every = plan.scenario.checkpoint.every
    shared = plan.scenario.control and round == plan.scenario.rounds_before_attacks
    if every and (round % every == 0 or round == plan.rounds or shared) and round >= plan.branched_at:
        journal.sync()  # a checkpoint promises that the records before it are on disk
        checkpoint.save(plan.folder, participant.id, round, participant.state(), journal.checksum)
        release_memory(plan)
        return True
    if record.metrics:
        release_memory(plan)
    return False


def _thin_checkpoints(plan: Plan, id: str) -> None:
    """Keeps the latest, and the 1st, 2nd, 4th, 8th and so on, since nobody knows how far the others are.

    Wherever one of them fails, all still share a checkpoint from at least half of the way there.
    """
    settings = plan.scenario.checkpoint
    for round in [] if settings.keep == "all" else plan.folder.checkpoints(id)[: -settings.keep]:
        if (round // settings.every).bit_count() > 1:
            plan.folder.checkpoint(id, round).unlink()


def _seed(*labels: object) -> None:
    """For plug-ins that draw from the global generators."""
    reseed(seed := derive(*labels))
    for generator in torch_generators():
        generator.manual_seed(seed)
