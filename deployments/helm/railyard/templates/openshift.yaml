{{- if include "railyard.openshift" . }}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: railyard-plugin
  labels: {{- include "railyard.labels" . | nindent 4 }}
users:
  - {{ printf "system:serviceaccount:%s:railyard-plugin" .Release.Namespace | quote }}
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowHostDirVolumePlugin: true
allowHostNetwork: true
allowHostPorts: true
allowHostIPC: false
allowHostPID: false
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
volumes: [hostPath, projected]
{{- end }}
