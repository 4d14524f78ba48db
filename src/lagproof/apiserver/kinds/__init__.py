"""The table of kinds. To offer another, describe it with a `Kind` and list it here."""

from lagproof.apiserver.kinds.cluster import EVENT, NAMESPACE, NODE
from lagproof.apiserver.kinds.config import CONFIG_MAP, SECRET
from lagproof.apiserver.kinds.crds import CRD
from lagproof.apiserver.kinds.cron_jobs import CRON_JOB
from lagproof.apiserver.kinds.daemon_sets import DAEMON_SET
from lagproof.apiserver.kinds.deployments import DEPLOYMENT, REPLICA_SET, SCALE
from lagproof.apiserver.kinds.endpoint_slices import ENDPOINT_SLICE
from lagproof.apiserver.kinds.jobs import JOB
from lagproof.apiserver.kinds.kind import Kind
from lagproof.apiserver.kinds.leases import LEASE
from lagproof.apiserver.kinds.others import OTHER_KINDS
from lagproof.apiserver.kinds.persistent_volume_claims import PVC
from lagproof.apiserver.kinds.pod_disruption_budgets import EVICTION, PDB
from lagproof.apiserver.kinds.pods import BINDING, POD
from lagproof.apiserver.kinds.services import SERVICE
from lagproof.apiserver.kinds.stateful_sets import CONTROLLER_REVISION, STATEFUL_SET

__all__ = ["BINDING", "CRD", "EVICTION", "KINDS", "NAMESPACE", "PDB", "SCALE", "Kind"]

KINDS = (
    NAMESPACE,
    NODE,
    POD,
    SERVICE,
    CONFIG_MAP,
    SECRET,
    EVENT,
    ENDPOINT_SLICE,
    DEPLOYMENT,
    REPLICA_SET,
    STATEFUL_SET,
    DAEMON_SET,
    CONTROLLER_REVISION,
    PVC,
    JOB,
    CRON_JOB,
    PDB,
    LEASE,
    CRD,
    *OTHER_KINDS,
)
