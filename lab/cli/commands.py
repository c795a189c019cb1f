"""The `waflnet` command. Exit status: 0 finished, 2 bad input, 1 anything else."""

import gc
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from waflnet.cli import deploy
from waflnet.cli.options import (
    EngineName,
    Folder,
    Out,
    Overrides,
    Report,
    ScenarioFile,
    Streams,
    View,
    finish,
)
from waflnet.cli.report import report
from waflnet.cli.reproduce import reproduce
from waflnet.cli.sweep import sweep
from waflnet.cli.topology import topology
from waflnet.cli.view import view
from waflnet.core.errors import InputError, RunError

app = typer.Typer(
    help="Federated learning under model poisoning, with real processes and sockets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the versions.")] = False) -> None:
    if version:
        from waflnet.core.runtime.plan import versions

        print(", ".join(f"{name} {number}" for name, number in versions().items()))
        raise typer.Exit


@app.command()
def run(
    scenario: ScenarioFile = None,
    out: Out = None,
    overrides: Overrides = None,
    engine: EngineName = "local",
    report: Report = True,
    view: View = False,
    stream: Streams = None,
) -> None:
    """Start every participant of a scenario and show progress."""
    from waflnet import api

    finish(
        api.run(
            scenario or api.DEMO,
            out,
            overrides=overrides or (),
            engine=engine,
            report=report,
            view=view,
            stream=stream or (),
        )
    )


@app.command()
def resume(
    folder: Folder,
    rounds: Annotated[int | None, typer.Option(help="Make the run this long.", min=1)] = None,
    overrides: Overrides = None,
    engine: EngineName = "local",
    report: Report = True,
    view: View = False,
    stream: Streams = None,
) -> None:
    """Go on from the last clean checkpoint, to the same bits."""
    from waflnet import api

    finish(
        api.resume(
            folder,
            rounds=rounds,
            overrides=overrides or (),
            engine=engine,
            report=report,
            view=view,
            stream=stream or (),
        )
    )


@app.command()
def branch(
    folder: Folder,
    scenario: Annotated[
        Path | None, typer.Argument(help="The branch's scenario. Default: the run's own.")
    ] = None,
    round: Annotated[
        int | None, typer.Option(help="The checkpoint to go on from. Default: the last.")
    ] = None,
    out: Out = None,
    overrides: Overrides = None,
    engine: EngineName = "local",
    report: Report = True,
) -> None:
    """Start a new run from a checkpoint, with other attackers, defenses or links."""
    from waflnet import api

    changes = overrides or ()
    finish(
        api.branch(
            folder, out, round=round, scenario=scenario, overrides=changes, engine=engine, report=report
        )
    )


def _add_participant_command(role: str, text: str) -> None:
    @app.command(role, help=text)
    def command(
        folder: Annotated[Path, typer.Argument(help="A bundle, or the folder of a run in progress.")],
        id: Annotated[str | None, typer.Option(help="Needed if the folder has keys for several.")] = None,
        attended: Annotated[bool, typer.Option(hidden=True)] = False,
    ) -> None:
        from waflnet.cli.participant import run_one

        run_one(folder, role, id, attended)


_add_participant_command("node", "Start one honest node.")
_add_participant_command("server", "Start the aggregation server.")
_add_participant_command("attacker", "Start one attacker.")
deploy.add_to(app)
app.command()(topology)
app.command()(report)
app.command()(view)
app.command()(sweep)
app.add_typer(reproduce, name="reproduce")


@app.command("list")
def list_kinds(
    what: Annotated[
        str | None, typer.Argument(help="One family, such as attacks, or one kind, such as krum.")
    ] = None,
) -> None:
    """Show the known kinds with their options."""
    from waflnet.cli.catalog import catalog

    print(catalog(what))


@app.command()
def schema() -> None:
    """Print the scenario's JSON Schema, for editors."""
    from waflnet.cli.schema import schema_text

    print(schema_text(), end="")


def main() -> None:
    def interrupt(*_: Any) -> NoReturn:
        # `timeout` sends the signal twice, and a second exception would break off the cleaning up.
        signal.signal(signal.SIGTERM, lambda *_: None)
        raise KeyboardInterrupt

    signal.signal(signal.SIGTERM, interrupt)
    warnings.filterwarnings("ignore", message=r".*: see its summary")  # the terminal has said so
    command = typer.main.get_command(app)
    try:
        with command.make_context("waflnet", sys.argv[1:] or ["--help"]) as context:
            command.invoke(context)
        _leave(0)
    except KeyboardInterrupt as error:
        _leave(1, "interrupted", error)
    except InputError as error:
        _leave(2, str(error), error)
    except (RunError, OSError) as error:
        _leave(1, str(error), error)
    except Exception as error:
        if hasattr(error, "exit_code"):  # Typer's own: --help, a usage error, an exit status
            getattr(error, "show", lambda: None)()
            _leave(error.exit_code)
        from waflnet.topology import TopologyError

        if isinstance(error, TopologyError):
            _leave(2, str(error), error)
        from waflnet.core.tracebacks import explain

        _leave(1, explain(error))


def _leave(status: int, message: str = "", error: BaseException | None = None) -> NoReturn:
    if message:
        from waflnet.engines.display import printable

        print(
            printable("\n".join([f"waflnet: {message}", *getattr(error, "__notes__", [])])), file=sys.stderr
        )
    gc.freeze()  # with torch loaded, a last collection takes half a second
    sys.exit(status)
