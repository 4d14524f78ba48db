"""The fields of a pod, shared by every kind that has a pod template."""

from lagproof.apiserver.kinds import meta
from lagproof.apiserver.shape import (
    BOOL,
    INT,
    INT_OR_STR,
    LONG,
    OBJECT,
    QUANTITY,
    STR,
    STRING_MAP,
    STRINGS,
    TIME,
    ListOf,
    MapOf,
    always,
    atomic,
    optional,
    struct,
)

_FLAG = optional(BOOL)
_NAMED = struct(name=STR)
_SOURCE = struct(name=STR, optional=_FLAG)
_KEY_SOURCE = atomic(struct(name=STR, key=STR, optional=_FLAG))
_FIELD_SOURCE = atomic(struct(apiVersion=STR, fieldPath=STR))
_RESOURCE_SOURCE = atomic(struct(containerName=STR, resource=STR, divisor=always(QUANTITY)))
_RESOURCES = struct(
    limits=MapOf(QUANTITY), requests=MapOf(QUANTITY), claims=ListOf(_NAMED, more_keys=("name",))
)

_ACTIONS = {
    "exec": struct(command=STRINGS),
    "httpGet": struct(
        path=STR,
        port=always(INT_OR_STR),
        host=STR,
        scheme=STR,
        httpHeaders=ListOf(struct(name=always(STR), value=always(STR))),
    ),
    "tcpSocket": struct(port=always(INT_OR_STR), host=STR),
}
_HOOK = struct(**_ACTIONS, sleep=struct(seconds=always(LONG)))
_PROBE = struct(
    **_ACTIONS,
    grpc=struct(port=always(INT), service=always(STR)),
    initialDelaySeconds=INT,
    timeoutSeconds=INT,
    periodSeconds=INT,
    successThreshold=INT,
    failureThreshold=INT,
    terminationGracePeriodSeconds=optional(LONG),
)
_SECURITY = {
    "runAsUser": optional(LONG),
    "runAsGroup": optional(LONG),
    "runAsNonRoot": _FLAG,
    "seccompProfile": struct(type=STR, localhostProfile=STR),
    "appArmorProfile": struct(type=STR, localhostProfile=STR),
    "seLinuxOptions": struct(user=STR, role=STR, type=STR, level=STR),
    "windowsOptions": OBJECT,
}
_ENV = struct(
    name=always(STR),
    value=STR,
    valueFrom=struct(
        fieldRef=_FIELD_SOURCE,
        resourceFieldRef=_RESOURCE_SOURCE,
        configMapKeyRef=_KEY_SOURCE,
        secretKeyRef=_KEY_SOURCE,
        fileKeyRef=atomic(OBJECT),
    ),
)
_PORT = struct(name=STR, containerPort=always(INT), hostPort=INT, hostIP=STR, protocol=STR)
_MOUNT = struct(
    name=always(STR),
    mountPath=always(STR),
    readOnly=BOOL,
    subPath=STR,
    subPathExpr=STR,
    mountPropagation=STR,
    recursiveReadOnly=STR,
)
_CONTAINER = struct(
    name=always(STR),
    image=STR,
    imagePullPolicy=STR,
    command=STRINGS,
    args=STRINGS,
    workingDir=STR,
    ports=ListOf(
        _PORT, merge_key="containerPort", more_keys=("protocol",), key_defaults={"protocol": "TCP"}
    ),
    env=ListOf(_ENV, merge_key="name"),
    envFrom=ListOf(struct(prefix=STR, configMapRef=_SOURCE, secretRef=_SOURCE)),
    resources=always(_RESOURCES),
    resizePolicy=ListOf(struct(resourceName=STR, restartPolicy=STR)),
    restartPolicy=optional(STR),
    volumeMounts=ListOf(_MOUNT, merge_key="mountPath"),
    volumeDevices=ListOf(struct(name=STR, devicePath=always(STR)), merge_key="devicePath"),
    startupProbe=_PROBE,
    readinessProbe=_PROBE,
    livenessProbe=_PROBE,
    lifecycle=struct(postStart=_HOOK, preStop=_HOOK, stopSignal=STR),
    terminationMessagePath=STR,
    terminationMessagePolicy=STR,
    securityContext=struct(
        **_SECURITY,
        capabilities=struct(add=STRINGS, drop=STRINGS),
        privileged=_FLAG,
        readOnlyRootFilesystem=_FLAG,
        allowPrivilegeEscalation=_FLAG,
        procMount=STR,
    ),
    stdin=BOOL,
    stdinOnce=BOOL,
    tty=BOOL,
)

_MODE = optional(INT)
_KEY_FILES = ListOf(struct(key=STR, path=STR, mode=_MODE))
_FIELD_FILES = ListOf(
    struct(path=STR, mode=_MODE, fieldRef=_FIELD_SOURCE, resourceFieldRef=_RESOURCE_SOURCE)
)
_PROJECTION = struct(
    configMap=struct(name=STR, items=_KEY_FILES, optional=_FLAG),
    secret=struct(name=STR, items=_KEY_FILES, optional=_FLAG),
    downwardAPI=struct(items=_FIELD_FILES),
    serviceAccountToken=struct(audience=STR, expirationSeconds=optional(LONG), path=STR),
)
_RARE_SOURCES = (
    *("ephemeral", "awsElasticBlockStore", "azureDisk", "azureFile", "cephfs", "cinder", "fc"),
    *("flexVolume", "flocker", "gcePersistentDisk", "gitRepo", "glusterfs", "iscsi", "quobyte"),
    *("photonPersistentDisk", "portworxVolume", "rbd", "scaleIO", "storageos", "vsphereVolume"),
)
_VOLUME = struct(
    name=always(STR),
    emptyDir=struct(medium=STR, sizeLimit=QUANTITY),
    hostPath=struct(path=STR, type=always(STR)),
    configMap=struct(name=STR, items=_KEY_FILES, defaultMode=_MODE, optional=_FLAG),
    secret=struct(secretName=STR, items=_KEY_FILES, defaultMode=_MODE, optional=_FLAG),
    downwardAPI=struct(items=_FIELD_FILES, defaultMode=_MODE),
    projected=struct(sources=ListOf(_PROJECTION), defaultMode=_MODE),
    persistentVolumeClaim=struct(claimName=STR, readOnly=BOOL),
    csi=struct(driver=STR, readOnly=_FLAG, fsType=STR, volumeAttributes=STRING_MAP),
    nfs=struct(server=STR, path=STR, readOnly=BOOL),
    image=struct(reference=STR, pullPolicy=STR),
    **dict.fromkeys(_RARE_SOURCES, OBJECT),
)
VOLUME_SOURCES = tuple(name for name in _VOLUME.fields if name != "name")

_NODE_TERM = struct(matchExpressions=meta.REQUIREMENTS, matchFields=meta.REQUIREMENTS)
_POD_TERM = struct(
    labelSelector=meta.LABEL_SELECTOR,
    namespaceSelector=meta.LABEL_SELECTOR,
    namespaces=STRINGS,
    topologyKey=STR,
    matchLabelKeys=STRINGS,
    mismatchLabelKeys=STRINGS,
)
_POD_AFFINITY = struct(
    requiredDuringSchedulingIgnoredDuringExecution=ListOf(_POD_TERM),
    preferredDuringSchedulingIgnoredDuringExecution=ListOf(
        struct(weight=INT, podAffinityTerm=_POD_TERM)
    ),
)
_NODE_AFFINITY = struct(
    requiredDuringSchedulingIgnoredDuringExecution=atomic(
        struct(nodeSelectorTerms=ListOf(_NODE_TERM))
    ),
    preferredDuringSchedulingIgnoredDuringExecution=ListOf(
        struct(weight=INT, preference=_NODE_TERM)
    ),
)
_SPREAD = struct(
    maxSkew=INT,
    minDomains=optional(INT),
    topologyKey=always(STR),
    whenUnsatisfiable=STR,
    labelSelector=meta.LABEL_SELECTOR,
    matchLabelKeys=STRINGS,
    nodeAffinityPolicy=STR,
    nodeTaintsPolicy=STR,
)
_NAME_VALUES = ListOf(struct(name=STR, value=optional(STR)))

SPEC = always(
    struct(
        containers=always(ListOf(_CONTAINER, merge_key="name")),
        initContainers=ListOf(_CONTAINER, merge_key="name"),
        ephemeralContainers=ListOf(_CONTAINER, merge_key="name"),
        volumes=ListOf(_VOLUME, merge_key="name"),
        restartPolicy=STR,
        terminationGracePeriodSeconds=optional(LONG),
        activeDeadlineSeconds=optional(LONG),
        readinessGates=ListOf(struct(conditionType=always(STR))),
        resources=_RESOURCES,
        overhead=MapOf(QUANTITY),
        resourceClaims=ListOf(struct(name=always(STR)), merge_key="name"),
        nodeName=STR,
        nodeSelector=atomic(STRING_MAP),
        affinity=struct(
            nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY
        ),
        tolerations=ListOf(
            struct(key=STR, operator=STR, value=STR, effect=STR, tolerationSeconds=optional(LONG))
        ),
        topologySpreadConstraints=ListOf(
            _SPREAD, merge_key="topologyKey", more_keys=("whenUnsatisfiable",)
        ),
        schedulerName=STR,
        schedulingGates=ListOf(struct(name=always(STR)), merge_key="name"),
        priority=optional(INT),
        priorityClassName=STR,
        preemptionPolicy=STR,
        runtimeClassName=STR,
        os=_NAMED,
        serviceAccount=STR,
        serviceAccountName=STR,
        automountServiceAccountToken=_FLAG,
        imagePullSecrets=ListOf(atomic(struct(name=always(STR))), merge_key="name"),
        securityContext=(
            struct(
                **_SECURITY,
                fsGroup=optional(LONG),
                fsGroupChangePolicy=STR,
                supplementalGroups=ListOf(LONG),
                sysctls=_NAME_VALUES,
            )
        ),
        hostNetwork=BOOL,
        hostPID=BOOL,
        hostIPC=BOOL,
        hostUsers=_FLAG,
        shareProcessNamespace=_FLAG,
        hostname=STR,
        subdomain=STR,
        setHostnameAsFQDN=_FLAG,
        hostAliases=ListOf(struct(ip=always(STR), hostnames=STRINGS), merge_key="ip"),
        dnsPolicy=STR,
        dnsConfig=struct(nameservers=STRINGS, searches=STRINGS, options=_NAME_VALUES),
        enableServiceLinks=_FLAG,
    )
)
TEMPLATE = always(struct(metadata=meta.METADATA, spec=SPEC))

_STATE = always(
    struct(
        waiting=struct(reason=STR, message=STR),
        running=struct(startedAt=always(TIME)),
        terminated=struct(
            exitCode=always(INT),
            signal=INT,
            reason=STR,
            message=STR,
            startedAt=always(TIME),
            finishedAt=always(TIME),
            containerID=STR,
        ),
    )
)
_CONTAINER_STATUSES = ListOf(
    struct(
        name=always(STR),
        state=_STATE,
        lastState=_STATE,
        ready=always(BOOL),
        started=_FLAG,
        restartCount=always(INT),
        image=always(STR),
        imageID=always(STR),
        containerID=STR,
    )
)
_ADDRESSES = ListOf(struct(ip=always(STR)), merge_key="ip")

STATUS = always(
    struct(
        observedGeneration=LONG,
        phase=STR,
        reason=STR,
        message=STR,
        conditions=meta.conditions(lastProbeTime=always(TIME)),
        nominatedNodeName=STR,
        hostIP=STR,
        hostIPs=atomic(_ADDRESSES),
        podIP=STR,
        podIPs=_ADDRESSES,
        startTime=TIME,
        qosClass=STR,
        containerStatuses=_CONTAINER_STATUSES,
        initContainerStatuses=_CONTAINER_STATUSES,
        ephemeralContainerStatuses=_CONTAINER_STATUSES,
    )
)
