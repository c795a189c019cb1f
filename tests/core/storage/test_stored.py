"""Run folders of format 1 open, report and go on; and what a folder holds is not executed unasked."""

import io
import json
import os
import pickle
import shutil

import pytest
import torch
from support import ROOT, assert_same_bits

import waflnet
from waflnet.core.migration import MOVED, PluginUnpickler
from waflnet.core.plugins.registry import Registry
from waflnet.core.scenario.text import parse_yaml

QUIET = {"quiet": True, "report": False}


def judged(verdict):
    return not verdict["reason"].startswith("not judged")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    """A project folder with runs of release 0.2.0, in another place than it was. See its make*.py."""
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1-project.zip", tmp_path)
    return tmp_path


def test_a_run_of_the_first_release(engine, tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format-1.zip", tmp_path)
    stored = waflnet.load(tmp_path)
    metrics, verdicts = stored.metrics, stored.verdicts
    assert (stored.status, list(stored.models)) == ("finished", ["0", "1", "server"])
    assert stored.confusion("0").trace() / 2000 == pytest.approx(stored.accuracy["0"])

    longer = waflnet.resume(tmp_path, rounds=4, engine=engine, **QUIET)
    assert (longer.status, longer.plan.format) == ("finished", 2)
    for old, new in ((metrics, longer.metrics), (verdicts, longer.verdicts)):
        for before, after in zip(old, new, strict=False):
            assert {key: value for key, value in before.items() if value is not None}.items() <= after.items()
    # It remembers whom it has admitted.
    assert max(row["round"] for row in longer.verdicts if row["judge"] == "server" and judged(row)) == 1


@pytest.mark.parametrize("name", ["built-in", "plug-ins"])
def test_state_of_format_1_resumes_as_an_undisturbed_run(project, engine, name, capsys):
    folder, replayed = project / "runs" / name, project / "runs/replayed"
    before = contents(folder)
    assert len(waflnet.load(folder).metrics) == 12
    assert contents(folder) == before
    shutil.copytree(folder, replayed, ignore=shutil.ignore_patterns("parts"))

    options = {"rounds": 8, "overrides": {"data.file": str(project / "table.npz")}, "engine": engine}
    changes = options["overrides"] | {"rounds": 5}
    assert waflnet.branch(folder, project / "branch", overrides=changes, engine=engine, **QUIET).models
    longer = waflnet.resume(folder, **options, report=False)
    said = "".join(capsys.readouterr())
    assert "Resuming after round 4" in said
    if name == "built-in":  # it has audit and mole, which are others now
        assert "The new one holds from round 5" in said
        notes = {(row["round"], row["detail"]) for row in longer.table("events") if "audit" in row["detail"]}
        assert notes == {(5, "audit: the new rule of release 0.3.0 holds from round 5, and starts afresh")}
        old = waflnet.load(project / "branch").verdicts
        assert [row for row in longer.verdicts if row["round"] < 5] == [
            row for row in old if row["round"] < 5
        ]
        assert longer.status == "finished"
        return
    whole = waflnet.resume(replayed, **options, **QUIET)
    # The first four rounds come from another processor, which may round differently.
    torch.testing.assert_close(longer.models, whole.models, rtol=0, atol=2e-5)
    assert [row["accepted"] for row in longer.verdicts[-9:]] == [
        row["accepted"] for row in whole.verdicts[-9:]
    ]


def test_a_branch_keeps_its_parents_step_where_a_new_run_would_get_another(project, engine, monkeypatch):
    monkeypatch.setattr("waflnet.core.training.choice.sparse_below", lambda _: 2)  # it would pad the moments
    changes = {"data.file": str(project / "table.npz"), "rounds": 5}
    branch = waflnet.branch(
        project / "runs/built-in", project / "new", overrides=changes, engine=engine, **QUIET
    )
    assert (branch.status, branch.plan.step.sparse) == ("finished", False)


def test_an_old_run_gains_no_metric_and_a_subclass_of_audit_says_that_its_rule_is_new(project, engine):
    folder, data = project / "runs/skewed", {"data.file": str(project / "skewed.npz")}
    fields = parse_yaml((folder / "scenario.yaml").read_bytes())
    fields["gossip"]["defense"] = f"{project}/strict.py:Strict"
    options = {"overrides": data | {"rounds": 5}, "engine": engine} | QUIET
    assert "f1" in waflnet.run(fields, project / "new", **options).plan.metrics
    for later in (
        waflnet.branch(folder, project / "branch", **options),
        waflnet.branch(folder, project / "from a file", scenario=fields, **options),
        waflnet.resume(folder, rounds=5, overrides=data, engine=engine, **QUIET),
    ):
        assert list(later.plan.metrics) == ["accuracy", "loss"]
        assert "f1" not in later.metrics[-1]
        assert any("the new rule of release 0.3.0" in row["detail"] for row in later.table("events"))


def test_kinds_that_have_gained_options_since_a_run_began(run, engine, tmp_path, monkeypatch):
    scenario = {
        "rounds": 4,
        "topology": {"kind": "line", "nodes": 2},
        "data": {"per_node": 20},
        "model": {"kind": "mlp", "hidden": 4},
        "gossip": {"defense": {"kind": "centered-clipping", "tau": 0.001}},
        "evaluate": {"every": 2},
    }
    with monkeypatch.context() as earlier:
        earlier.setattr(Registry, "defaults", lambda *_: {})
        parent = run(scenario | {"rounds": 2})
    assert parent.scenario.data.partition.options == {}
    whole, options = run(scenario), {"engine": engine} | QUIET
    assert_same_bits(whole, waflnet.branch(parent.path, tmp_path / "a", overrides=["rounds=4"], **options))
    assert_same_bits(whole, waflnet.branch(parent.path, tmp_path / "b", scenario=scenario, **options))
    with pytest.raises(waflnet.InputError, match="data: a branch keeps"):
        waflnet.branch(parent.path, overrides=["rounds=4", "data.partition.share=0.5"], **options)
    assert_same_bits(whole, waflnet.resume(parent.path, rounds=4, **options))


@pytest.mark.parametrize("old", MOVED)
def test_a_moved_name_is_found(old):
    module, _, name = old.partition(":")
    assert PluginUnpickler(io.BytesIO()).find_class(module, name or "__name__")


class Payload:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class InsideStorage(Payload):
    def __reduce__(self):
        return torch.storage._load_from_bytes, (pickle.dumps(Payload(self.path)),)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_a_run_without_plugins_executes_nothing_from_its_checkpoints(run, engine, tmp_path):
    scenario = {"topology": {"kind": "line", "nodes": 1}, "rounds": 2, "data": {"per_node": 20}}
    first, mark = run(scenario | {"model": {"kind": "mlp", "hidden": 2}}), tmp_path / "executed"
    assert first.models
    path = first.plan.folder.checkpoint("0", 2)
    good = torch.load(path, weights_only=True)
    recipe, payload = good["state"]["defense"]["recipe"], pickle.dumps([Payload(mark)])
    for format, defense in [
        (2, Payload(mark)),
        (2, good["state"]["defense"] | {"pickled": payload}),
        (1, {"recipe": recipe, "attributes": payload}),
        (1, {"recipe": recipe, "attributes": pickle.dumps([InsideStorage(mark)])}),
        (1, {"recipe": json.dumps([["rule.py:Mine", {}]]), "attributes": payload}),
    ]:
        good = torch.load(path, weights_only=True)
        torch.save(good | {"format": format, "state": good["state"] | {"defense": defense}}, path)
        first.plan.folder.done("0").unlink()
        assert_same_bits(first, waflnet.resume(first.path, engine=engine, **QUIET))
        assert not mark.exists()
        path.unlink()
        first.plan.folder.done("0").unlink()
        waflnet.resume(first.path, engine=engine, **QUIET)


@pytest.mark.slow
def test_opening_and_reporting_run_no_stored_code(project):
    folder, mark = project / "runs/plug-ins", project / "executed"
    for name in waflnet.load(folder).plan.code.values():
        code = pickle.dumps(Payload(mark)) if name.endswith(".pkl") else f"open({str(mark)!r}, 'w')".encode()
        (folder / "plan/code" / name).write_bytes(code)
    stored = waflnet.load(folder)
    assert stored.models and stored.verdicts and stored.report().exists()
    assert not mark.exists()
