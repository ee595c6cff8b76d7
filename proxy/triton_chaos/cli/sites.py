"""`sites`: the places that a server's threads pass under some traffic, for the fault `pause`."""

import dataclasses
import logging
from typing import Any

import click

from triton_chaos.cli.options import TIME, fault_file_option
from triton_chaos.cli.server_options import server_options
from triton_chaos.clients.generate import workloads_for
from triton_chaos.clients.models import read_models
from triton_chaos.clients.run import ClientRun
from triton_chaos.core.errors import InputError, RunError
from triton_chaos.core.masking import safe, safe_json
from triton_chaos.experiment.case import find_case
from triton_chaos.experiment.experiment import Experiment
from triton_chaos.inject.spec import FaultSpec
from triton_chaos.lab.pause.sites import Site
from triton_chaos.lab.server import Server, TritonServer
from triton_chaos.lab.spec import ServerSpec
from triton_chaos.serve.proxy import ChaosProxy

log = logging.getLogger(__name__)


@click.command()
@click.argument("name", metavar="[CASE]", required=False)
@click.option("--fault", multiple=True, metavar="SPEC", help="Instead of the case's faults. May be repeated.")
@fault_file_option
@click.option("--limit", type=TIME, default="2s", show_default=True, help="How long the traffic lasts.")
@click.option("--all", "everywhere", is_flag=True, help="Also those of the core, the backends and libraries.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@server_options("upstream", "http_upstream")
def command(
    name: str | None,
    fault: tuple[str, ...],
    limit: float,
    everywhere: bool,
    as_json: bool,
    spec: ServerSpec,
    **_: Any,
) -> None:
    """Starts a Triton, sends it the traffic of CASE, and lists the sites that its front end passed.

    CASE is a bundled case or a case file. Without it, each model gets generated requests on each endpoint.
    Give either name of a site to the fault pause: the first is found again in other builds.

    \b
      triton-chaos-proxy sites stream-cancel --triton 2.73
    """
    if not 0 < limit <= 3600:
        raise InputError("--limit must be above zero, and at most an hour")
    case = find_case(name) if name else None
    server = TritonServer(**(case.server_spec(spec) if case else spec).given())
    experiment = case.experiment(server) if case else Experiment(server, ())
    faults = fault or tuple(each for each in experiment.faults if FaultSpec.parse(each).name != "pause")
    server.prepare_for([FaultSpec.parse(each) for each in faults])
    with server:
        passed = _passed(dataclasses.replace(experiment, faults=faults, seconds=limit))
    sites = [
        {"site": site.portable_name, "in_this_build": site.name, "passes": passes}
        | {"operation": site.operation, "module": site.module.name, "front_end": site.front_end}
        for site, passes in sorted(passed.items(), key=lambda each: (not each[0].front_end, each[0]))
        if everywhere or site.front_end
    ]
    if as_json:
        click.echo(safe_json({"triton": server.release, "triton_core": server.core, "sites": sites}))
        return
    click.echo(f"{'PASSES':>8}  {'IN THIS BUILD':<18}  SITE")
    for each in sites:
        where = "" if each["front_end"] else f"  ({each['module']})"
        click.echo(safe(f"{each['passes']:>8}  {each['in_this_build']:<18}  {each['site']}{where}"))
    click.echo(safe(f"{len(sites)} sites of Triton {server.label or ''}".strip()))


def _passed(experiment: Experiment) -> dict[Site, int]:
    """No watchdog runs, since its probes would pass sites of their own."""
    server, sites = experiment.server, experiment.server.sites
    clients = experiment.clients or [
        workload for model in read_models(server).models.values() for workload in workloads_for(model)
    ]
    with ChaosProxy(server, faults=experiment.faults, record=False, watch=None) as proxy:
        sites.reset()
        with ClientRun(
            clients, Server(proxy.grpc_address, headers=server.headers), experiment.seconds
        ) as run:
            run.wait()
        if not proxy.summary()["requests"]:
            raise RunError("no inference request reached the server, so there are no sites to list")
    if server.exit:
        log.warning("Triton ended with %s; these are the sites until then", server.exit)
    return sites.passed()
