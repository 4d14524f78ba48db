"""Empties a node as `kubectl drain` does."""

import asyncio

from lagproof.kube import (
    ApiError,
    Client,
    Conflict,
    Node,
    NotFound,
    Pod,
    PodDisruptionBudget,
    TooManyRequests,
)

# kubectl waits 5 s, and autoscalers less. The sooner the next pod goes, the harder the test.
_RETRY_SECONDS = 0.25


async def cordon(client: Client, node: str) -> list[Pod]:
    """Returns the pods that must now leave."""
    await client.patch(Node, node, {"spec": {"unschedulable": True}})
    return [pod for pod in (await client.list(Pod)).items if pod.spec.node_name == node]


async def evict(client: Client, pods: list[Pod], replicas: int) -> list[str]:
    """Evicts each pod as soon as it may. Returns the PodDisruptionBudgets that never allow it."""
    left = pods
    while left:
        budgets = [b for b in (await client.list(PodDisruptionBudget)).items if b.selects(left[0])]
        refused = await asyncio.gather(*(_is_refused(client, pod, len(budgets)) for pod in left))
        left = [pod for pod, stays in zip(left, refused, strict=True) if stays]
        # A PodDisruptionBudget that allowed one eviction allows another once that pod is replaced.
        if left == pods and (len(budgets) > 1 or any(_never_allows(b, replicas) for b in budgets)):
            return [budget.metadata.name for budget in budgets]
        if left:
            await asyncio.sleep(_RETRY_SECONDS)
    return []


async def _is_refused(client: Client, pod: Pod, budgets: int) -> bool:
    try:
        await client.evict(pod)
    except (NotFound, Conflict):  # The pod is already gone.
        pass
    except ApiError as error:
        # A pod that several PodDisruptionBudgets select is refused with 500, not with 429.
        if not isinstance(error, TooManyRequests) and budgets < 2:
            raise
        return True
    return False


def _never_allows(budget: PodDisruptionBudget, replicas: int) -> bool:
    """Whether the PodDisruptionBudget allows no eviction although every pod is healthy."""
    status = budget.status
    current = status.observed_generation >= budget.metadata.generation
    return current and status.current_healthy == replicas and not status.disruptions_allowed
