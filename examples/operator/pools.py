"""An operator that keeps `size` worker pods for each Pool: `python pools.py [KUBECONFIG]`."""

import sys

from lagproof import Context, Manager
from lagproof.kube import Container, Model, Object, ObjectMeta, Pod, PodSpec, Resource


class PoolSpec(Model):
    image: str
    size: int = 1


class PoolStatus(Model):
    workers: int


class Pool(Object, kw_only=True):
    resource = Resource("example.com/v1", "Pool", "pools")

    spec: PoolSpec
    status: PoolStatus | None = None


manager = Manager()


@manager.controller(Pool, owns=[Pod])
async def reconcile(pool: Pool, ctx: Context) -> None:
    if pool.metadata.terminating:
        return
    # This list includes every pod that an earlier reconcile created, however late the watch is.
    workers = [pod for pod in ctx.owned(Pod) if not pod.metadata.terminating]
    for _ in range(pool.spec.size - len(workers)):
        await ctx.create(new_worker(pool))
    for surplus in workers[pool.spec.size :]:
        await ctx.delete(surplus)
    if pool.status != PoolStatus(len(workers)):
        await ctx.patch(pool, {"status": PoolStatus(len(workers))}, subresource="status")


def new_worker(pool: Pool) -> Pod:
    return Pod(
        metadata=ObjectMeta(generate_name=f"{pool.metadata.name}-"),
        spec=PodSpec(containers=[Container(name="worker", image=pool.spec.image)]),
    )


if __name__ == "__main__":
    manager.run(sys.argv[1] if len(sys.argv) > 1 else None)
