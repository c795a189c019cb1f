"""Going on from checkpoints: resuming a run, making it longer, or branching off it."""

import os
import shutil
from collections.abc import Callable

import numpy as np

from waflnet.core.data.sources import restore_data
from waflnet.core.data.store import is_cached
from waflnet.core.errors import InputError, at
from waflnet.core.files import DamagedFileError
from waflnet.core.plugins import loader
from waflnet.core.runtime.plan import Plan, versions
from waflnet.core.scenario import SERVER
from waflnet.core.storage import checkpoint, journal
from waflnet.core.storage.folder import FORMAT, RunFolder
from waflnet.core.tasks.registry import wanted_targets
from waflnet.planning.contacts import contacts_of
from waflnet.planning.partitioning import same_but_for_server
from waflnet.planning.prepared import PreparedRun, record_checksums
from waflnet.planning.stored_scenario import require_files, with_copies, write_scenario
from waflnet.planning.timeline import write_timeline

#: What a branch shares with its parent, because the checkpoints depend on it.
FIXED = ("seed", "data", "task", "model", "training", "privacy")


def clean_checkpoints(plan: Plan) -> list[int]:
    """The rounds at which everybody has a checkpoint, and whole records up to it that show no fault."""
    reached = {id: _last_clean_round(plan, id) for id in plan.roles}
    stored = {id: set(plan.folder.checkpoints(id)) for id in plan.roles}
    return [
        round
        for round in sorted(set.union(*stored.values()))
        if all(round in stored[id] and round <= reached[id] for id in _owners(plan, round))
    ]


def last_checkpoint(plan: Plan, say: Callable[[str], None] = lambda text: None) -> int | None:
    """The last of the clean checkpoints whose files are all whole."""
    for round in reversed(clean_checkpoints(plan)):
        try:
            _verify_checkpoints(plan, round)
            return round
        except DamagedFileError as error:
            say(str(error))
    return None


def rewind(plan: Plan, say: Callable[[str], None] = lambda text: None) -> int:
    """Back to the last checkpoint, whose round is returned. It is safe to be killed in here.

    Only what that checkpoint gives again is deleted. `models/` stays until new models replace it.
    """
    folder, last = plan.folder, -1 if (found := last_checkpoint(plan, say)) is None else found
    for id in plan.roles:
        folder.done(id).unlink(missing_ok=True)
    for id in plan.roles:
        later = [folder.checkpoint(id, round) for round in folder.checkpoints(id) if round > last]
        for path in (*later, folder.final_model(id), *folder.part(id).glob(".*.partial")):
            path.unlink(missing_ok=True)
        if folder.journal(id).exists():
            os.truncate(folder.journal(id), len(journal.bytes_through(folder.journal(id), last)))
    return max(last, 0)


def report_new_rules(plan: Plan, round: int, say: Callable[[str], None]) -> None:
    """Says so if the checkpoints of that round are of the `audit` that format 1 had."""
    scenario, owners = plan.scenario, _owners(plan, round) if round else []
    judges = {
        plan.nodes[0]: scenario.gossip.defense,
        SERVER: scenario.server.defense if scenario.server else [],
    }
    audits = [
        id for id, chain in judges.items() if id in owners and any(spec.kind == "audit" for spec in chain)
    ]
    if audits and checkpoint.load(plan.folder, audits[0], round)["defense"].get("format") == 1:
        say(f"audit is another rule since release 0.3.0. The new one holds from round {round + 1}")


def is_finished(plan: Plan) -> bool:
    """Whether everybody's records and final model are there and whole. A sweep keeps only `models/`."""
    folder = plan.folder
    if not all(folder.done(id).exists() and _last_clean_round(plan, id) == plan.rounds for id in plan.roles):
        return False
    try:
        for id in (id for id, role in plan.roles.items() if role != "attacker"):
            checkpoint.load_tensors(path if (path := folder.final_model(id)).exists() else folder.model(id))
    except DamagedFileError:
        return False
    return True


def reopen(plan: Plan, rounds: int | None) -> Plan:
    """Make a stored plan fit to launch again, with `rounds` rounds if given. A refusal changes nothing."""
    plan.verify()
    if plan.branched_at and last_checkpoint(plan, (problems := list[str]()).append) is None:
        problems += [
            f"{plan.folder.journal(id)} ends before round {plan.branched_at}."
            for id in plan.inherited
            if _last_clean_round(plan, id) < plan.branched_at
        ]
        raise InputError(
            f"{' '.join(problems) or plan.folder.path / 'parts'} It is a branch whose checkpoints are gone, "
            "so it cannot go on: branch its parent again, or sweep with `--keep all`"
        )
    longer = rounds is not None and rounds != plan.rounds
    with at(plan.folder.scenario), loader.copies_in_use(plan.code, plan.folder.plan / "code"):
        restored = plan.scenario.data == Plan.open(plan.folder).scenario.data and is_cached(plan.data)
        require_files(plan, plan.scenario, ["topology"] * (not longer) + ["data"] * restored)
        if not restored:
            with at("data"):
                wants = wanted_targets(plan.scenario.task)
                restore_data(plan.scenario.data, plan.data, plan.floats, anew=True, wants=wants)
        if rounds and longer:
            _extend(plan, rounds)
    if plan.versions != versions():
        plan.earlier_versions.append(plan.versions)
        plan.versions = versions()
    if plan.format < FORMAT:
        record_checksums(plan)
    write_scenario(plan)
    plan.save()
    return Plan.open(plan.folder)


def _owners(plan: Plan, round: int) -> list[str]:
    """Who needs a checkpoint of that round. Newcomers to a branch have none at its start."""
    return plan.inherited if plan.inherited and round == plan.branched_at else list(plan.roles)


def _verify_checkpoints(plan: Plan, round: int) -> None:
    for id in _owners(plan, round):
        checkpoint.load(plan.folder, id, round)


def _last_clean_round(plan: Plan, id: str) -> int:
    last = -1
    for record, _ in journal.intact(plan.folder.journal(id)):
        if record.missed:
            break
        last = record.round
    return last


def _extend(plan: Plan, rounds: int) -> None:
    """If it is killed before the plan is saved, the longer files serve the shorter run too."""
    if rounds < plan.rounds:
        raise InputError(
            f"--rounds: the run has {plan.rounds} rounds already: branch it to make a shorter one"
        )
    plan.scenario.training.schedule.span(rounds)
    topology = with_copies(plan, plan.scenario).topology
    contacts = contacts_of(plan.scenario.model_copy(update={"rounds": rounds, "topology": topology}))
    if contacts.fitted(plan.rounds) != plan.contacts.fitted(plan.rounds):
        raise InputError("topology: its first rounds have changed since the run began")
    plan.scenario, plan.rounds = plan.scenario.model_copy(update={"rounds": rounds}), rounds
    write_timeline(plan, contacts)
    contacts.save(partial := plan.folder.plan / ".contacts.npz")
    partial.replace(plan.folder.plan / "contacts.npz")


def check_branch(parent: Plan, made: PreparedRun, round: int | None, say: Callable[[str], None]) -> int:
    """The round to branch at: the last clean checkpoint, unless one is named."""
    before, after = parent.portable_scenario(), made.plan.portable_scenario()
    for plan, fields in ((parent, before), (made.plan, after)):
        fields["model"]["weights"] = plan.inputs.get(str(plan.scenario.model.weights))
    for key in FIXED:
        if before.get(key) != after.get(key):
            raise InputError(
                f"{key}: a branch keeps its parent's {', '.join(FIXED)}: start a new run instead"
            )
    if parent.step.layers and not made.plan.step.layers:
        raise InputError(
            "device: it changes the training step, which checkpoints depend on: keep the parent's"
        )
    if parent.data != made.plan.data:
        raise InputError("data: it has changed since the run began")
    if new := [id for id in made.plan.nodes if id not in parent.roles]:
        raise InputError(f"topology: a branch cannot add nodes, such as {new[0]}")
    earlier = {id: np.load(parent.share_file(id)) for id in parent.roles}
    servers = np.concatenate([rows.get(SERVER, []) for rows in (earlier, made.shares)])
    for id in made.plan.nodes:
        if id in parent.nodes and not same_but_for_server(earlier[id], made.shares[id], servers):
            raise InputError(
                f"topology: with these vertices, node {id} would get other samples: "
                "keep them all, and take nodes out by `presence`"
            )
    rounds = clean_checkpoints(parent)
    if (round := last_checkpoint(parent, say) if round is None else round) is None or round not in rounds:
        listed = ", ".join(map(str, rounds)) or "none"
        raise InputError(
            f"{parent.folder.path} has checkpoints at these rounds only: {listed}. "
            "`checkpoint.keep: all` keeps every one."
        )
    _verify_checkpoints(parent, round)
    if made.plan.rounds <= round:
        raise InputError(f"rounds: a branch at round {round} needs more than that: set rounds={round + 100}")
    return round


def write_branch(parent: Plan, made: PreparedRun, round: int, folder: RunFolder) -> Plan:
    """The branch gets the parent's records and checkpoints up to `round`."""
    _inherit(parent, made, round, folder)
    if made.control:
        _inherit(parent, made.control, round, folder.control)
    return made.write(folder)


def _inherit(parent: Plan, made: PreparedRun, round: int, folder: RunFolder) -> None:
    made.plan.branched_at, made.plan.step = round, parent.step  # its checkpoints fit that step alone
    made.plan.inherited = [id for id in made.plan.roles if parent.folder.checkpoint(id, round).exists()]
    for id in made.plan.inherited:
        folder.part(id).mkdir(parents=True)
        folder.journal(id).write_bytes(journal.bytes_through(parent.folder.journal(id), round))
        shutil.copyfile(parent.folder.checkpoint(id, round), folder.checkpoint(id, round))
