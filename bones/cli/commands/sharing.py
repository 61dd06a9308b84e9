"""`bones export` and `bones import`: copy runs from one store to another through a file."""

from collections.abc import Sequence
from pathlib import Path

from bones.cli.commands.arguments import add_selection, chosen_runs, command_parser
from bones.support.errors import BonesError
from bones.support.urls import without_password
from bones.tracking.store.archive import RefusedError
from bones.tracking.store.location import tracking_uri


def run_export(arguments: Sequence[str]) -> int:
    """Exports the chosen runs, and returns the exit status."""
    parser = command_parser("export", "Writes stored runs into one file, for bones import.")
    parser.add_argument("file", type=Path, metavar="FILE", help="such as results.bones")
    parser.add_argument(
        "--with-data",
        action="store_true",
        help="also the explained rows, images and texts, your paths, error messages, and all settings",
    )
    add_selection(parser)
    options = parser.parse_args(arguments)
    from bones.support.console import warn
    from bones.tracking.sharing.exporting import export_runs
    from bones.tracking.store.store import Store
    from bones.tracking.store.table import runs_table

    store = Store.existing(options.experiment)
    if store is None or not (stored := store.agreeing(store.stored_runs())):
        raise BonesError(
            f"{without_password(tracking_uri())} has no runs in {options.experiment!r} to export. "
            "MLFLOW_TRACKING_URI and --experiment look elsewhere."
        )
    chosen = chosen_runs(runs_table(stored), options)
    ended = chosen[chosen["status"].isin(["FINISHED", "FAILED", "KILLED"])]
    if ended.empty:
        raise BonesError("None of the chosen runs has ended, so there is nothing to export yet.")
    if len(ended) < len(chosen):
        warn(f"{len(chosen) - len(ended)} run(s) that have not ended are left out.")
    try:
        export_runs(store, [stored[index] for index in ended.index], options.file, options.with_data)
    except RefusedError as error:
        raise BonesError(f"Cannot export to {options.file}: {error}.") from error
    print(f"Wrote {len(ended):,} run(s) of {ended['problem_id'].nunique():,} problem(s) to {options.file}.")
    if options.with_data:
        print(
            "It holds the explained rows, images and texts, your paths, error messages, and the settings of "
            "your own code, any key among them."
        )
    else:
        print(
            "It holds no rows, images, texts, paths, error messages or settings of your own code. "
            "It does name your files, columns and Python classes."
        )
    return 0


def run_import(arguments: Sequence[str]) -> int:
    """Imports a file's runs, and returns the exit status."""
    parser = command_parser("import", "Adds the runs in a file from bones export to the store.")
    parser.add_argument("file", type=Path, metavar="FILE")
    options = parser.parse_args(arguments)
    from bones.tracking.sharing.export_file import opened_export

    try:
        with opened_export(options.file) as export:
            # Imported late, so that an oversized file is refused before MLflow and torch load.
            from bones.tracking.sharing.importing import import_runs

            outcome = import_runs(export, options.experiment)
    except RefusedError as error:
        raise BonesError(f"Cannot import {options.file}: {error}.") from error
    print(f"Added {outcome.added:,} run(s) to {options.experiment!r} in {without_password(tracking_uri())}.")
    if outcome.present:
        print(f"{outcome.present:,} run(s) were there already.")
    if outcome.deleted:
        print(f"{outcome.deleted:,} run(s) were deleted there, and stay so. MLflow's UI can restore them.")
    if outcome.added:
        print("Leaderboards and plots: bones report")
    return 0
