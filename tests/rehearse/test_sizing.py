import pytest

from lagproof.manifest import ManifestError
from tests.rehearse.support import deployment, service


def stateful_set(**spec):
    return {**deployment(spec=spec), "kind": "StatefulSet"}


@pytest.mark.parametrize(
    ("declared", "limit", "expected"),
    [(24, 6, 1), (24, 12, 3), (24, 23, 5), (24, 24, 6), (24, "50%", 3), (24, "1%", 1), (4, 3, 3)],
)
async def test_a_stateful_set_keeps_the_share_that_may_be_down(plan_for, declared, limit, expected):
    strategy = {"rollingUpdate": {"maxUnavailable": limit}}
    plan = await plan_for(service(), stateful_set(replicas=declared, updateStrategy=strategy))
    assert plan.workload.spec.update_strategy.rolling_update.max_unavailable == expected


@pytest.mark.parametrize(
    ("chosen", "remedy"), [({}, "Give --nodes 2"), ({"event": "drain", "nodes": 2}, "Leave out")]
)
async def test_the_policy_local_needs_a_pod_on_every_node(plan_for, chosen, remedy):
    objects = service(internalTrafficPolicy="Local"), stateful_set(replicas=2)
    with pytest.raises(ManifestError, match=remedy):
        await plan_for(*objects, **chosen)
    assert await plan_for(*objects, **chosen, ingress_lag=1)
    assert await plan_for(*objects, nodes=2)
