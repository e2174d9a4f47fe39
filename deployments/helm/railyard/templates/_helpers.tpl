{{/* A cluster has one Railyard, so its objects' names do not depend on the release. */}}

{{- define "railyard.labels" -}}
app.kubernetes.io/name: railyard
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{- define "railyard.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (default .Chart.AppVersion .Values.image.tag) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes a list of the root context and the component's name. */}}
{{- define "railyard.podMetadata" -}}
{{- $root := index . 0 }}{{ $component := index . 1 -}}
labels:
  {{- include "railyard.labels" $root | nindent 2 }}
  app.kubernetes.io/component: {{ $component }}
{{- with (get $root.Values $component).podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the same list. */}}
{{- define "railyard.placement" -}}
{{- $root := index . 0 }}{{ $component := index . 1 }}{{ $values := get $root.Values $component -}}
serviceAccountName: railyard-{{ $component }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* A service account and its cluster role binding. Takes the same list. */}}
{{- define "railyard.account" -}}
{{- $root := index . 0 }}{{ $name := printf "railyard-%s" (index . 1) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "railyard.labels" $root | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "railyard.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}

{{/* The value workloads as JSON. Beside another device plugin, rdma/hca stays that one's. */}}
{{- define "railyard.workloads" -}}
{{- $workloads := deepCopy .Values.workloads }}{{ $listed := .Values.onlySelectedNICs }}
{{- range $workloads.resources }}{{ if eq .name "rdma/hca" }}{{ $listed = true }}{{ end }}{{ end }}
{{- if not $listed }}{{ $_ := set $workloads "resources" (append ($workloads.resources | default list) (dict "name" "rdma/hca" "className" "rdma-hca")) }}{{ end }}
{{- toJson $workloads }}
{{- end }}

{{/*
Takes a list of the root context and a class's name. Only rdma-hca gets an extended resource name: the
scheduler would ignore a rail and leave Multus's annotation. A cluster without the feature drops the field.
*/}}
{{- define "railyard.extendedResource" -}}
{{- $class := index . 1 }}
{{- range (include "railyard.workloads" (index . 0) | fromJson).resources }}
{{- if and (eq .name "rdma/hca") (eq .className $class) (eq $class "rdma-hca") (not .dropNetworks) }}
  extendedResourceName: rdma/hca
{{- end }}
{{- end }}
{{- end }}

{{- define "railyard.openshift" -}}
{{- if eq (toString .Values.openshift) "auto" }}{{ if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}true{{ end }}
{{- else if .Values.openshift }}true{{ end }}
{{- end }}
