import pytest

from lagproof.manifest import ManifestError, check_spelling, read

TEMPLATE = """\
kind: Deployment
spec:
  template:
    spec:
      {pod}
      containers:
      - name: web
        {container}
"""


def check(tmp_path, pod="", container=""):
    (tmp_path / "a.yaml").write_text(TEMPLATE.format(pod=pod, container=container))
    return check_spelling(*read([str(tmp_path)]))


@pytest.mark.parametrize(
    ("where", "text", "message"),
    [
        (
            "container",
            "lifecycle: {prestop: {}}",
            ":8: .*`prestop`.\nPut `preStop`|Write `preStop`",
        ),
        ("container", "lifeCycle: {}", ":8: .*\nPut `lifecycle` in a container"),
        ("container", "preStop: {}", ":8: .*\nPut `preStop` in a container's `lifecycle`"),
        ("container", "lifecycle: {preStop: {sleep: {second: 5}}}", "Write `seconds`"),
        ("container", "terminationGracePeriodSeconds: 5", ":8: .*\n.* in the pod's `spec`"),
        ("container", "readinessProbe: {httpget: {}}", "Write `httpGet`"),
        ("pod", "lifecycle: {}", ":5: .*\nPut `lifecycle` in a container"),
        ("pod", "terminationGracePeriod: 5", ":5: .*\nPut `terminationGracePeriodSeconds`"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(tmp_path, where, text, message):
    with pytest.raises(ManifestError, match=message):
        check(tmp_path, **{where: text})


def test_real_and_future_fields_are_accepted(tmp_path):
    container = "livenessProbe: {terminationGracePeriodSeconds: 1}\n        newInSomeRelease: 1"
    assert check(tmp_path, "readinessGates: []", container) is None


def check_spec(tmp_path, kind, spec):
    (tmp_path / "a.yaml").write_text(f"kind: {kind}\nspec: {{{spec}}}")
    return check_spelling(*read([str(tmp_path)]))


def init_container(fields):
    return f"template: {{spec: {{initContainers: [{{{fields}}}]}}}}"


@pytest.mark.parametrize(
    ("kind", "spec", "message"),
    [
        ("StatefulSet", "strategy: {}", "Write `updateStrategy`"),
        ("Deployment", "updateStrategy: {}", "Write `strategy`"),
        ("DaemonSet", "updatestrategy: {}", "Put `updateStrategy`"),
        ("DaemonSet", "updateStrategy: {maxSurge: 1}", "in the strategy's `rollingUpdate`"),
        ("DaemonSet", "updateStrategy: {rollingUpdate: {partition: 1}}", "no field `partition`"),
        ("StatefulSet", "updateStrategy: {rollingUpdate: {maxSurge: 1}}", "fields are partition"),
        ("Deployment", "strategy: Recreate", "`strategy` must be a block"),
        ("Deployment", init_container("lifecycle: {prestop: {}}"), "Write `preStop`"),
        ("Deployment", init_container("lifecycle: {}"), "restartPolicy: Always"),
    ],
)
def test_each_kind_has_its_own_strategy_and_init_containers_count(tmp_path, kind, spec, message):
    with pytest.raises(ManifestError, match=message):
        check_spec(tmp_path, kind, spec)


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("StatefulSet", "updateStrategy: {rollingUpdate: {partition: 1, maxUnavailable: 2}}"),
        ("DaemonSet", "updateStrategy: {rollingUpdate: {maxSurge: 1}}"),
        ("Deployment", init_container("restartPolicy: Always, lifecycle: {preStop: {}}")),
    ],
)
def test_correct_strategies_and_native_sidecars_are_accepted(tmp_path, kind, spec):
    assert check_spec(tmp_path, kind, spec) is None
