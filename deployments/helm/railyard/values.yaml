image:
  # Where you pushed the image.
  repository: railyard
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The kubelet's root directory.
kubeletDir: /var/lib/kubelet
# A directory in which the container runtime looks for CDI specs.
cdiDir: /var/run/cdi
# The host directory that the hook is copied to. Set it if kubeletDir is mounted noexec.
hookDir: ""
# The directory of the runtime's NRI socket. Soft-RoCE and the exclusive RDMA netns mode use it.
nriDir: /var/run/nri
# The directory in which the runtime keeps pods' network namespaces.
netnsDir: /var/run/netns
# The host's sysfs.
sysfsDir: /sys

# Publish only NICs that an RDMANodePolicy selects, and leave the rest to other device plugins.
onlySelectedNICs: false
# NCCL topology files on the hosts. On each node, the first that exists overrides sysfs.
topologyFiles: []

# Klog verbosity of both programs.
logLevel: 0

plugin:
  # Plain devices per Shared NIC, and host devices per node, in a cluster
  # without consumable capacity. Each slot costs the scheduler time.
  sharedSlots: 8
  hostSlots: 16
  # How often sysfs is read when no event prompts it.
  rescanInterval: 15s
  # How long a device must have been withdrawn before its NIC is published in another mode.
  settleTime: 10s
  # The probes' port on the host's loopback address.
  healthPort: 9747
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  # GPU nodes are usually tainted, and pods cannot terminate without the plugin.
  tolerations:
    - operator: Exists
  affinity: {}
  podAnnotations: {}
  resources:
    requests:
      cpu: 20m
      memory: 64Mi

controller:
  replicas: 1
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  affinity: {}
  podAnnotations: {}
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
