"""Validation of scheduling fields: node selectors, node affinity, taints and tolerations."""

from lagproof.apiserver.kinds import meta
from lagproof.apiserver.validation import DNS_SUBDOMAIN, LABEL_VALUE, QUALIFIED_NAME, Field

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def validate_taints(taints: Field) -> None:
    seen: set[tuple[str, str]] = set()
    for taint in taints:
        taint["key"].matches(QUALIFIED_NAME)
        taint["value"].matches(LABEL_VALUE)
        if taint["effect"].required():
            taint["effect"].one_of(*_EFFECTS)
        taint.with_value((taint["key"].value, taint["effect"].value)).unique(seen)


def validate_scheduling(spec: Field) -> None:
    meta.validate_labels(spec["nodeSelector"])
    for toleration in spec["tolerations"]:
        _validate_toleration(toleration)
    affinity = spec["affinity"]["nodeAffinity"]
    if required := affinity["requiredDuringSchedulingIgnoredDuringExecution"]:
        required["nodeSelectorTerms"].required()
        for term in required["nodeSelectorTerms"]:
            _validate_term(term)
    for preferred in affinity["preferredDuringSchedulingIgnoredDuringExecution"]:
        if not 1 <= (preferred["weight"].value or 0) <= 100:
            preferred["weight"].invalid("must be between 1 and 100")
        _validate_term(preferred["preference"])


def _validate_toleration(toleration: Field) -> None:
    operator, effect = toleration["operator"], toleration["effect"]
    toleration["key"].matches(QUALIFIED_NAME)
    operator.one_of("Equal", "Exists")
    effect.one_of(*_EFFECTS)
    if toleration["tolerationSeconds"] and effect.value != "NoExecute":
        effect.invalid("must be NoExecute when tolerationSeconds is set")
    if operator.value != "Exists":
        # Kubernetes reports a bad value under `operator`.
        operator.with_value(toleration["value"].value).matches(LABEL_VALUE)
        if not toleration["key"]:
            operator.invalid("must be Exists when there is no key")
    elif toleration["value"]:
        operator.invalid("takes no value")


def _validate_term(term: Field) -> None:
    for requirement in term["matchExpressions"]:
        operator, values = requirement["operator"], requirement["values"]
        requirement["key"].matches(QUALIFIED_NAME)
        match operator.value, len(values.value or ()):
            case ("In" | "NotIn", 0):
                values.missing()
            case ("Gt" | "Lt", count) if count != 1:
                values.missing(f"{operator.value} takes exactly one value")
            case ("Exists" | "DoesNotExist", count) if count:
                values.forbidden(f"{operator.value} takes no values")
            case (name, _) if name not in ("In", "NotIn", "Gt", "Lt", "Exists", "DoesNotExist"):
                operator.invalid("must be In, NotIn, Exists, DoesNotExist, Gt or Lt")
    for requirement in term["matchFields"]:
        if requirement["operator"].value not in ("In", "NotIn"):
            requirement["operator"].invalid("must be In or NotIn")
        elif len(requirement["values"].value or ()) != 1:
            requirement["values"].missing("must hold exactly one name")
        if requirement["key"].value != "metadata.name":
            requirement["key"].invalid("must be metadata.name")
        else:
            for name in requirement["values"]:
                name.matches(DNS_SUBDOMAIN)
