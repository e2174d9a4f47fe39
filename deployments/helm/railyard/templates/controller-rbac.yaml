{{ include "railyard.account" (list . "controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: railyard-controller
  labels: {{- include "railyard.labels" . | nindent 4 }}
rules:
  - apiGroups: [railyard.dev]
    resources: [alignedclaimtemplates, rdmanetworks, rdmanodepolicies]
    verbs: [list, watch]
  - apiGroups: [railyard.dev]
    resources: [alignedclaimtemplates/status, rdmanetworks/status, rdmanodepolicies/status]
    verbs: [update]
  - apiGroups: [railyard.dev]
    resources: [rdmanodes]
    verbs: [list, watch, update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list, watch, create, delete]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: railyard-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "railyard.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [railyard-controller]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: railyard-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "railyard.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: railyard-controller}
subjects:
  - {kind: ServiceAccount, name: railyard-controller, namespace: {{ .Release.Namespace | quote }}}
