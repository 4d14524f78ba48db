"""A custom resource for the tests of what an operator's author meets."""

import pytest

from lagproof.kube import Condition, Model, Object, ObjectMeta, Resource, crd_for
from lagproof.runtime import Manager


class WidgetSpec(Model):
    size: int = 1


class WidgetStatus(Model):
    attempts: int = 0
    conditions: list[Condition] = []  # noqa: RUF012


class Widget(Object, kw_only=True):
    resource = Resource("runtime.example.com/v1", "Widget", "widgets")

    spec: WidgetSpec
    status: WidgetStatus | None = None


@pytest.fixture(autouse=True)
async def widget_crd(cluster):
    await cluster.install(crd_for(Widget))


def widget(name="a", size=1):
    return Widget(metadata=ObjectMeta(name), spec=WidgetSpec(size))


def manager_for(reconcile, kind=Widget, **options):
    manager = Manager()
    manager.controller(kind, **options)(reconcile)
    return manager
