# ib_write_bw between two nodes on rail 0. Read the result with kubectl logs client.
# On RoCE, add -x and the pod's gidIndex from /var/run/railyard/devices.json.
apiVersion: railyard.dev/v1alpha1
kind: RDMANetwork
metadata:
  name: perftest
spec:
  addressesPerNode: 1
  subnets:
    - {cidr: 10.199.0.0/20, rails: [0]}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: rail-0
spec:
  spec:
    devices:
      requests:
        - name: nic
          exactly:
            deviceClassName: rdma
            selectors:
              - cel: {expression: 'device.attributes["rdma.railyard.dev"].rail == 0'}
      config:
        - opaque:
            driver: rdma.railyard.dev
            parameters: {apiVersion: railyard.dev/v1alpha1, kind: RDMAConfig, network: perftest}
---
apiVersion: v1
kind: Service
metadata:
  name: perftest
spec:
  clusterIP: None
  selector: {app: perftest}
---
apiVersion: v1
kind: Pod
metadata:
  name: server
  labels: {app: perftest}
spec:
  hostname: server
  subdomain: perftest
  restartPolicy: OnFailure
  resourceClaims:
    - {name: nic, resourceClaimTemplateName: rail-0}
  containers:
    - name: main
      image: my-perftest:latest
      command: [ib_write_bw, --report_gbits]
      resources:
        claims: [{name: nic}]
---
apiVersion: v1
kind: Pod
metadata:
  name: client
  labels: {app: perftest}
spec:
  hostname: client
  subdomain: perftest
  restartPolicy: OnFailure
  affinity:
    podAntiAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: {matchLabels: {app: perftest}}
  resourceClaims:
    - {name: nic, resourceClaimTemplateName: rail-0}
  containers:
    - name: main
      image: my-perftest:latest
      command: [ib_write_bw, --report_gbits, server.perftest]
      resources:
        claims: [{name: nic}]
