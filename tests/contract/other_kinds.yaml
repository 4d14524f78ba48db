# A smallest valid object of each kind in kinds/others.py. NAME stands for a name that no other
# test uses. An `edit` is a merge patch that changes something besides metadata and status.
- {apiVersion: v1, kind: Endpoints, subsets: [{addresses: [{ip: 10.1.0.1}], ports: [{port: 80, protocol: TCP}]}], edit: {subsets: null}}
- {apiVersion: v1, kind: LimitRange, spec: {limits: [{type: Pod, max: {cpu: "1"}}]}, edit: {spec: {limits: [{type: Pod, max: {cpu: "2"}}]}}}
- apiVersion: v1
  kind: PersistentVolume
  spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], nfs: {server: a, path: /a}}
  edit: {spec: {capacity: {storage: 2Gi}}}
- apiVersion: v1
  kind: PodTemplate
  template: &template {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: "a:1"}]}}
  edit: {template: {spec: {hostname: a}}}
- {apiVersion: v1, kind: ReplicationController, spec: {selector: {a: b}, template: *template}, edit: {spec: {replicas: 2}}}
- {apiVersion: v1, kind: ResourceQuota, spec: {hard: {pods: "1"}}, edit: {spec: {hard: {pods: "2"}}}}
- {apiVersion: v1, kind: ServiceAccount, secrets: [{name: a}], edit: {automountServiceAccountToken: false}}
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.NAME.test}
  spec: {group: NAME.test, version: v1, groupPriorityMinimum: 1, versionPriority: 1}
  edit: {spec: {versionPriority: 2}}
- apiVersion: events.k8s.io/v1
  kind: Event
  eventTime: "2030-01-01T00:00:00.000000Z"
  regarding: {kind: Pod, namespace: NAME, name: a}
  reportingController: a.test/a
  reportingInstance: a
  action: A
  reason: A
  type: Normal
  edit: {series: {count: 2, lastObservedTime: "2030-01-01T00:00:01.000000Z"}}
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}
  edit: {spec: {maxReplicas: 3}}
- apiVersion: batch/v1
  kind: CronJob
  spec:
    schedule: 0 3 * * *
    jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: "a:1"}]}}}}
  edit: {spec: {suspend: true}}
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  spec: {signerName: a.test/a, usages: [client auth], request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHTE1EOENBUUF3RERFS01BZ0dBMVVFQXd3QllUQXFNQVVHQXl0bGNBTWhBSWRET3VZK2p0eXBLcWsvZTVrQwoycEg1QnZBdytETGpneVVkWktLaVhLVGFvQUF3QlFZREsyVndBMEVBNm44YmdrK3VxVkZnME9adytHUzBLRml5CmUwSFF1NVlzVFg1Uk5sazhsOVdDOU4zcnljb2tWY01PWi8yMlcwSFRkWVVZeXNlWHRPWkhWUzdHOVBqMkRRPT0KLS0tLS1FTkQgQ0VSVElGSUNBVEUgUkVRVUVTVC0tLS0tCg==}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: a.test/a}, edit: {spec: {parameters: {kind: A, name: a, scope: Cluster}}}}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}
  edit: {spec: {ingressClassName: a}}
- {apiVersion: networking.k8s.io/v1, kind: IPAddress, metadata: {name: 192.0.2.1}, spec: {parentRef: {resource: services, name: a}}}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  spec: {podSelector: {matchLabels: {a: b}}, egress: [{ports: [{port: 53}]}]}
  edit: {spec: {ingress: [{}]}}
- {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, spec: {cidrs: [198.51.100.0/24]}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: "test:NAME"}
  roleRef: {kind: ClusterRole, name: a}
  edit: {subjects: [{kind: User, name: a}]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: "test:NAME"}
  roleRef: {kind: Role, name: a}
  subjects: [{kind: Group, name: a}, {kind: ServiceAccount, name: a}]
  edit: {subjects: null}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: "test:NAME"}
  rules: &rules [{apiGroups: [""], resources: [pods], verbs: [get]}]
  edit: {rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: "test:NAME"}, rules: *rules, edit: {rules: [{apiGroups: [""], resources: [pods], verbs: [list]}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, spec: {podInfoOnMount: false}, edit: {spec: {podInfoOnMount: true}}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, spec: {drivers: [{name: a, nodeID: a}]}, edit: {spec: {drivers: [{name: b, nodeID: a}]}}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, storageClassName: a, edit: {capacity: 1Gi}}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: a.test/a, edit: {allowVolumeExpansion: true}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, spec: {attacher: a, nodeName: a, source: {persistentVolumeName: a}}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, driverName: a, parameters: {a: b}}
# The webhooks have no rules, so they are never called.
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  webhooks: &webhooks
  - {name: a.a.test, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: NAME, name: a}}}
  edit: {webhooks: null}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, webhooks: *webhooks, edit: {webhooks: null}}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  spec:
    matchConstraints: {resourceRules: [{apiGroups: [a.test], apiVersions: [v1], resources: [as], operations: [CREATE]}]}
    validations: [{expression: "true"}]
  edit: {spec: {failurePolicy: Ignore}}
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, spec: {policyName: a, validationActions: [Warn]}, edit: {spec: {policyName: b}}}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, value: 1, edit: {description: a}}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, handler: a, edit: {scheduling: {nodeSelector: {a: b}}}}
- {apiVersion: resource.k8s.io/v1, kind: DeviceClass, spec: {}, edit: {spec: {selectors: [{cel: {expression: "true"}}]}}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, spec: &claim {devices: {requests: [{name: a, exactly: {deviceClassName: a}}]}}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, spec: {spec: *claim}}
- {apiVersion: resource.k8s.io/v1, kind: ResourceSlice, spec: {driver: a.test, allNodes: true, pool: {name: a, generation: 1, resourceSliceCount: 1}}, edit: {spec: {pool: {generation: 2}}}}
- {apiVersion: flowcontrol.apiserver.k8s.io/v1, kind: FlowSchema, spec: {priorityLevelConfiguration: {name: exempt}}, edit: {spec: {matchingPrecedence: 9000}}}
- apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: PriorityLevelConfiguration
  spec: {type: Limited, limited: {nominalConcurrencyShares: 1, limitResponse: {type: Reject}}}
  edit: {spec: {limited: {nominalConcurrencyShares: 2}}}
