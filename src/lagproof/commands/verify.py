"""`lagproof verify`: rolls a workload of a real cluster under load, once the user has agreed."""

from rich.console import Console
from rich.text import Text

from lagproof.commands import OptionError
from lagproof.commands.real_cluster import RealCluster
from lagproof.commands.reporting import Reporting
from lagproof.diagnose.verdict import Verdict
from lagproof.live.address import Load
from lagproof.live.verification import Verification, VerifyOptions, prepare, steps
from lagproof.load.protocol import HTTP_CLIENTS
from lagproof.recording.recorder import Recorder
from lagproof.report.progress import progress
from lagproof.report.text import printable


def run(cluster: RealCluster, options: VerifyOptions, reporting: Reporting) -> Verdict:
    _check_options(options.load, cluster.pod_template)
    reporting.check(cluster.input_files)
    workload = cluster.run(lambda client: prepare(client, options))
    cluster.confirm(steps(options, workload))
    recorder, console = Recorder(), Console(stderr=True)

    def tell(words: str) -> None:
        console.print(Text(printable(words)), soft_wrap=True)

    with progress(console) as listener:
        recorder.listen(listener)
        cluster.run(lambda client: Verification(client, options, workload, recorder, tell).run())
    return reporting.report(recorder.facts)


def _check_options(load: Load, pod_template: str | None) -> None:
    if load.senders and not {*load.clients} <= HTTP_CLIENTS:
        raise OptionError("--in-cluster has only the fresh, keepalive and blind clients.")
    if load.senders and load.address.is_local:
        raise OptionError("In a pod, this --url is the pod itself. Give the Service's.")
    if pod_template and not load.senders:
        raise OptionError("--pod-template needs --in-cluster.")
    if load.authorities and not load.tls_name:
        raise OptionError("--cacert needs an https --url.")
