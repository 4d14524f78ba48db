import pytest

from tests.contract.plain_http import causes, named, version

MOMENT = "2030-01-01T00:00:00.000000Z"


def lease(**spec):
    return named("leader") | {"spec": spec}


async def test_a_lease_keeps_microseconds_and_zeros(api):
    spec = {"holderIdentity": "", "leaseTransitions": 0, "renewTime": MOMENT}
    assert (await api.create("leases", lease(**spec)))["spec"] == spec


@pytest.mark.parametrize("moment", ["2030-01-01T00:00:00Z", "2030-01-01T00:00:00.123Z"])
async def test_its_times_need_six_decimals(api, moment):
    assert (await api.create("leases", lease(renewTime=moment), code=400))["reason"] == "BadRequest"


async def test_its_numbers_are_validated(api):
    body = lease(leaseDurationSeconds=0, leaseTransitions=-1)
    refusal = await api.create("leases", body, code=422)
    assert causes(refusal) == {"spec.leaseDurationSeconds", "spec.leaseTransitions"}


async def test_only_one_of_two_candidates_takes_it(api):
    free = await api.create("leases", lease())
    won = await api.put("leases/leader", free | {"spec": {"holderIdentity": "a"}})
    await api.put("leases/leader", free | {"spec": {"holderIdentity": "b"}}, code=409)
    assert version(await api.get("leases/leader")) == version(won)


async def test_an_update_creates_it_but_cannot_overwrite_it_without_a_version(api):
    await api.put("leases/leader", lease(), code=201)
    refusal = await api.put("leases/leader", lease(holderIdentity="a"), code=422)
    assert causes(refusal) == {"metadata.resourceVersion"}
