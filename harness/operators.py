"""The parts of a small operator in which a Secret owns ConfigMaps."""

from lagproof.kube import ConfigMap, ObjectMeta, Secret
from lagproof.runtime import Manager


def owner(name="owner"):
    return Secret(metadata=ObjectMeta(name))


def child(**labels):
    return ConfigMap(metadata=ObjectMeta(generate_name="child-", labels=labels))


def manager_of(api, reconcile, *, settings=None, **options):
    manager = Manager(**{"namespace": api.namespace, **(settings or {})})
    manager.controller(Secret, **{"owns": [ConfigMap], **options})(reconcile)
    return manager
