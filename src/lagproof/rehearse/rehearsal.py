"""Sets the stage for the script, and clears it whatever happens."""

import asyncio
import dataclasses
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lagproof.cluster import embedded_api, node_names, running_cluster
from lagproof.kubelet import NodeContext, Sources
from lagproof.load.protocol import Configure
from lagproof.manifest import Document, check_spelling
from lagproof.recording import facts as f
from lagproof.recording.recorder import Recorder
from lagproof.rehearse import gaps, secrets
from lagproof.rehearse.images import fitting_sandbox, with_images
from lagproof.rehearse.kernel import Kernel, kernel_rules
from lagproof.rehearse.options import Options
from lagproof.rehearse.plan import Plan, make_plan
from lagproof.rehearse.routing import Routing
from lagproof.rehearse.script import GiveUp, Script
from lagproof.rehearse.selection import select
from lagproof.rehearse.submission import submit
from lagproof.rehearse.traffic import LoadDied, load_process
from lagproof.runtime import background
from lagproof.sandbox import ContainerSandbox, SandboxError

_HEARTBEAT = 0.1


class Rehearsed(NamedTuple):
    plan: Plan
    mask: Callable[[str], str]  # Takes the secrets out of a text.


async def rehearse(
    documents: Sequence[Document], paths: Sequence[str], options: Options, recorder: Recorder
) -> Rehearsed:
    """Fills the recorder. Raises `ManifestError` or `SandboxError` if the run cannot begin."""
    selection = select(documents, paths, options)
    check_spelling(selection.workload)
    async with embedded_api() as client:
        workload, service, budgets = await submit(client, selection)
        async with fitting_sandbox(selection, workload, service, options) as sandbox:
            plan = make_plan(selection, workload, service, budgets, options, sandbox.kind)
            sources = await Sources.fetch(client, selection.namespace)
            plan.check_config(sources)
            if isinstance(sandbox, ContainerSandbox):
                plan = await with_images(plan, options, sandbox, recorder)
            plan = dataclasses.replace(plan, workload=await client.update(plan.workload))
            for budget in plan.budgets:
                await client.update(budget)
            host = NodeContext(
                client,
                sandbox,
                recorder,
                cwd=os.getcwd(),
                # The shell's PORT is about this machine, not about the pod.
                environ={name: value for name, value in os.environ.items() if name != "PORT"},
                mask=secrets.masker(plan, sources, options),
                runs_exec=sandbox.kind != "process" or options.allow_exec,
            )
            _record_setup(plan, options, host)
            if options.dataplane == "nftables":
                async with kernel_rules(sandbox, plan, node_names(plan.size.nodes)) as kernel:
                    await _perform(plan, options, host, kernel)
            else:
                await _perform(plan, options, host, None)
            return Rehearsed(plan, host.mask)


def _record_setup(plan: Plan, options: Options, host: NodeContext) -> None:
    recorder, sandbox = host.recorder, host.sandbox
    recorder.add(
        f.RunStarted(
            recorder.now(),
            workload=plan.describe(),
            lag=options.lag,
            min_sync_period=options.min_sync_period,
            rate=options.rate,
            clients=list(options.clients),
            requests=[host.mask(str(target)) for target in options.targets],
            sandbox=sandbox.kind,
            sandbox_reason=sandbox.reason,
            notes=[*_way(options), *plan.notes],
            not_modelled=[
                *(gaps.of_engine(plan, host.engine) if host.engine else ()),
                *gaps.not_modelled(plan, options, sandbox.kind),
            ],
            event=options.event,
            nodes=plan.size.nodes,
            ingress_lag=options.ingress_lag,
            published=host.published,
        )
    )
    if not host.runs_exec and (withheld := gaps.withheld_execs(plan.container)):
        reason = f"the exec {' and '.join(withheld)} was not run, and may change the outcome"
        remedy = (
            "In the process sandbox it would act on this machine's own processes and files. If "
            "that is safe, give --allow-exec."
        )
        recorder.add(f.InconclusiveReason(recorder.now(), "exec-not-run", reason, remedy))


async def _perform(plan: Plan, options: Options, host: NodeContext, kernel: Kernel | None) -> None:
    recorder, nodes = host.recorder, node_names(plan.size.nodes)
    routing = Routing(plan, host, nodes if options.ingress_lag is None else [f.INGRESS])
    script = Script(plan, options, host, routing)
    config = Configure(
        epoch=recorder.now.epoch,
        host=plan.service.metadata.name,
        rate=options.rate,
        clients=list(options.clients),
        targets=list(options.targets),
        expected=list(options.expected),
        streams=options.streams,
        upload_time=options.upload_time,
        entrances=kernel.entrances if kernel else [],
        ingress=options.ingress_lag is not None,
        command=options.load_command,
    )
    flows = kernel.events if kernel else None
    tables = {node: kernel.tables[node] if kernel else None for node in nodes}
    try:
        # The load stops first, or the pods' end would count as losses.
        async with (
            background() as start,
            running_cluster(host, routing.apply_rules, tables, _controllers(plan)) as cluster,
            load_process(host.sandbox, config, script.on_reply, flows) as order,
        ):
            script.connect(order)
            start(_notice_stalls(recorder))
            await script.run(cluster)
    except GiveUp as reason:
        if reason.doubt:
            recorder.add(reason.doubt)
    except LoadDied as error:
        recorder.add(
            f.InconclusiveReason(
                recorder.now(), "load-failed", f"the load process died: {error}", "Rehearse again."
            )
        )
    except SandboxError as error:
        broke = f"the sandbox broke: {host.mask(str(error)).rstrip('.')}"
        recorder.add(
            f.InconclusiveReason(recorder.now(), "sandbox-failed", broke, "Rehearse again.")
        )


def _way(options: Options) -> list[str]:
    if options.ingress_lag is not None:
        return [f"through an ingress that is {options.ingress_lag:g} s late"]
    return ["through real nftables rules"] if options.dataplane == "nftables" else []


def _controllers(plan: Plan) -> list[str]:
    kind = plan.selection.workload.kind.lower()
    needed = {kind: True, "replicaset": kind == "deployment", "disruption": bool(plan.budgets)}
    return ["endpointslice", *(name for name, wanted in needed.items() if wanted)]


async def _notice_stalls(recorder: Recorder) -> None:
    while True:
        before = recorder.now()
        await asyncio.sleep(_HEARTBEAT)
        if (over := recorder.now() - before - _HEARTBEAT) > _HEARTBEAT:
            recorder.add(f.Stalled(recorder.now(), round(over, 3)))
