"""The node's commands. They import what they need in their bodies, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

from radharm_daemon.core import (
    OptionalConfigFile,
    OutputFolder,
    OutputTable,
    counted,
    guarded_config,
    say,
    say_statuses,
    say_written,
    show_table,
)


def demo(output: OutputFolder = Path("radharm-demo")) -> None:
    """Match two CT kernels, then push a two-scanner study to a node and harmonize it. Needs no data."""
    import radharm_daemon.demo.run

    radharm_daemon.demo.run.run_demo(output)


def serve(config: OptionalConfigFile = None) -> None:
    """Run a DICOM node until it is stopped.

    With no config it listens on 127.0.0.1:11112 as RADHARM, keeps its state in ./radharm-state, and
    extracts raw features from every CT, MR and PET series that comes with a mask.
    """
    import radharm_daemon.node

    radharm_daemon.node.serve(config)


def status(
    config: OptionalConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Show what a node has done, and what waits or failed, and why."""
    import json

    import radharm_daemon.monitor.overview
    from radharm_daemon.config import load_node_config
    from radharm_daemon.monitor.attention import with_config
    from radharm_daemon.monitor.drift import describe_change
    from radharm_daemon.web.token import sign_in_link

    now = radharm_daemon.monitor.overview.status(config)
    if as_json:
        say(json.dumps(now, indent=2))
        return
    node = now["node"]
    if node:
        say(f"Running as {node['ae_title']} on {node['host']}:{node['port']} (process {node['pid']}).")
        say(f"Status page: {sign_in_link(load_node_config(config, only=['node']).node, node['url'])}")
    else:
        say("The node is not running.")
    say(f"Cases: {', '.join(f'{count} {state}' for state, count in now['cases'].items())}.")
    if now["uncorrected"]:
        say(f"Results that their model could not correct: {now['uncorrected']}.")
    if now["unread"]:
        say(f"Received objects yet to be read: {now['unread']}.")
    if any(now["deliveries"].values()):
        say(f"Deliveries: {', '.join(f'{count} {state}' for state, count in now['deliveries'].items())}.")
    for notice in now["notices"]:
        say(with_config(notice, config))
    for machine in now["drift"]:
        name = machine["machine"] or machine["scanner"]
        say(f"Check {name} under route {machine['route']}. {'. '.join(machine['warnings'])}.")
    for change in now["changes"]:
        name = change["machine"] or change["scanner"]
        say(f"{name} under route {change['route']}: {describe_change(change)}")
    need_attention = {item["case"] for item in now["attention"]}
    listed = now["attention"] + [item for item in now["skipped"] if item["case"] not in need_attention]
    if listed:
        say("")
        keys = ("case", "state", "patient_id", "title", "reason")
        rows = ([item[key] or "" for key in keys] for item in listed)
        show_table(("Case", "State", "Patient", "What", "Why"), rows)
    latest_of_each_kind = {item["kind"]: item for item in reversed(now["attention"])}
    for item in reversed(latest_of_each_kind.values()):
        about = f"case {item['case']}" if item["case"] else item["title"]
        say(f"Next, for {about}: {with_config(item['next_step'], config)}")
    total = sum(now["attention_totals"].values()) + now["cases"]["skipped"]
    if total > len(now["attention"]) + len(now["skipped"]):
        say("These are the latest cases. The status page lists all.")


def export(
    output: OutputTable,
    config: OptionalConfigFile = None,
    raw: Annotated[bool, typer.Option("--raw", help="The features as extracted, without any model.")] = False,
    route: Annotated[str | None, typer.Option(metavar="NAME", help="Only this route's results.")] = None,
    history: Annotated[bool, typer.Option("--history", help="Raw features, superseded results too.")] = False,
) -> None:
    """Write a node's results, whether or not it runs.

    Rows of a route with a model are harmonized from their stored raw features by the model that the
    config names now.
    """
    import radharm_daemon.outputs.export
    from radharm_daemon.config import load_node_config
    from radharm_daemon.core import check_writable, write_table
    from radharm_daemon.monitor.overview import status
    from radharm_daemon.web.live_config import LiveConfig
    from radharm_daemon.work.routes import load_routes

    check_writable(output)
    loaded = load_node_config(guarded_config(config, output))
    routes = None if raw or history else load_routes(loaded)
    if routes:  # A stopped node has not judged its machines' changes by the model that the config names now.
        LiveConfig(loaded, routes).refresh()
    table = radharm_daemon.outputs.export.export(loaded, raw=raw, route=route, history=history, routes=routes)
    write_table(table, output)
    failed = say_statuses(table)
    cases = status(loaded)["cases"]
    unfinished = sum(cases.values()) - cases["done"] - cases["skipped"]
    if unfinished:
        say(
            f"{counted(unfinished, 'case is', 'cases are')} unfinished or failed: see `radharm status`.",
            err=True,
        )
    say_written(table, output)
    raise typer.Exit(failed)


def extend(
    route: Annotated[str, typer.Argument(metavar="ROUTE", help="The name of a route with a model.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="MODEL", help="The new model file.")],
    config: OptionalConfigFile = None,
) -> None:
    """Adopt the new batches among a node's scans into a copy of a route's model.

    These are protocols that the model has not seen, and scans from after a change of their machine.
    """
    import radharm_daemon.commands.extend
    from radharm_daemon.config import load_node_config
    from radharm_daemon.web.live_config import LiveConfig
    from radharm_daemon.work.routes import load_routes

    loaded = load_node_config(config)
    routes = load_routes(loaded)
    guarded_config(config, output, *(file for one in routes.values() for file in one.files))
    LiveConfig(loaded, routes).refresh()
    model = radharm_daemon.commands.extend.extend(loaded, routes, route)
    model.save(output)
    say(f"{model.describe()}\nWrote model {model.id} to {output}.")


def fetch(
    id_list: Annotated[
        Path,
        typer.Argument(
            metavar="LIST", help="A table with a column patient_id, accession_number or study_uid."
        ),
    ],
    config: OptionalConfigFile = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what the PACS holds.")] = False,
) -> None:
    """Have the PACS send a running node the masks and images of listed patients or studies.

    Series come one at a time. What the node has already is not sent again, so a second run resumes.
    """
    import radharm_daemon.commands.fetch
    from radharm_daemon.config import load_node_config
    from radharm_daemon.pacs.id_list import read_id_list

    loaded = load_node_config(config)
    requests = read_id_list(id_list)
    radharm_daemon.commands.fetch.check_ready(loaded.node, dry_run=dry_run)
    findings = radharm_daemon.commands.fetch.search(requests, loaded)
    for sentence in findings.missing:
        say(sentence, err=True)
    say(f"Found series for {len(requests) - len(findings.missing)} of {counted(len(requests), 'row')}.")
    if dry_run:
        if findings.wanted:
            headings = ("Patient", "Modality", "Description", "Objects", "To fetch")
            show_table(headings, findings.rows(loaded.node))
        say("This was a dry run: nothing was sent.")
        raise typer.Exit(bool(findings.missing))
    fetched = radharm_daemon.commands.fetch.fetch(findings, loaded.node)
    for row in fetched.failed:
        say(f"PatientID {row['patient_id']}, series {row['series_uid']}: {row['reason']}.", err=True)
    say(f"Fetched {fetched.new} series; {fetched.present} had come before. `radharm status` shows the cases.")
    if fetched.failed:
        say(f"{len(fetched.failed)} series did not come whole. The node keeps asking.")
    raise typer.Exit(bool(findings.missing or fetched.failed))


def backup(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write: .tar or .tar.gz.")
    ],
    config: OptionalConfigFile = None,
) -> None:
    """Save a node's database and images in one archive, whether or not it runs.

    To restore it, unpack it with `tar -xf` into an empty state folder.
    """
    import radharm_daemon.commands.backup

    objects = radharm_daemon.commands.backup.backup(guarded_config(config, output), output)
    say(f"Wrote the database and {counted(objects, 'DICOM object')} to {output}.")


def retry(
    cases: Annotated[
        list[int] | None, typer.Argument(metavar="[CASE]...", help="Case numbers from `radharm status`.")
    ] = None,
    config: OptionalConfigFile = None,
    outdated: Annotated[
        bool, typer.Option("--outdated", help="Redo the results made with another config or model.")
    ] = False,
) -> None:
    """Run failed cases and deliveries again, or the cases named.

    A named case starts at once, without the quiet time. Where only the model has changed, the
    stored raw features are reused, and nothing is extracted again.
    """
    import radharm_daemon.commands.retry

    queued = radharm_daemon.commands.retry.retry(config, cases or (), outdated=outdated)
    say(f"Queued {counted(queued.cases, 'case')} and {counted(queued.deliveries, 'delivery', 'deliveries')}.")
    if queued.fetches:
        say(f"The PACS is asked again for {counted(queued.fetches, 'series', 'series')}.")
    if not queued.running and (queued.cases or queued.deliveries or queued.fetches):
        say("The node is not running. They start when it does.")


def dismiss(
    cases: Annotated[
        list[int] | None, typer.Argument(metavar="[CASE]...", help="Case numbers from `radharm status`.")
    ] = None,
    config: OptionalConfigFile = None,
    masks: Annotated[
        list[str] | None,
        typer.Option(
            "--mask", metavar="UID", help="Only this RTSTRUCT or SEG. Its cases are measured without it."
        ),
    ] = None,
    series: Annotated[
        list[str] | None,
        typer.Option("--series", metavar="UID", help="Stop asking the PACS for this series."),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take an earlier dismissal back.")] = False,
) -> None:
    """Give up a node's case or a series to fetch, or set a mask aside.

    A dismissed case leaves the exports and needs no more attention, until other images or masks
    come for it. No file is deleted, and a report already sent is not recalled.
    """
    import radharm_daemon.commands.dismiss

    radharm_daemon.commands.dismiss.dismiss(config, cases or (), masks or (), series=series or (), undo=undo)
    what = []
    if masks:
        what.append(counted(len(set(masks)), "mask"))
    elif cases:
        what.append(counted(len(set(cases)), "case"))
    if series:
        what.append(counted(len(set(series)), "series", "series"))
    say(f"{'Restored' if undo else 'Dismissed'} {' and '.join(what)}.")
