# By default one kind of card is compute. On nodes with both RoCE and InfiniBand
# rails, this policy makes every ConnectX-7 compute, and a class picks the fabric.
apiVersion: railyard.dev/v1alpha1
kind: RDMANodePolicy
metadata:
  name: both-fabrics
spec:
  nics:
    - selector: {vendor: "15b3", device: "1021"}
      role: Compute
---
apiVersion: railyard.dev/v1alpha1
kind: AlignedClaimTemplate
metadata:
  name: roce
spec:
  gpus: 2
  nicClassName: rdma-roce-aligned
  maxDistance: PIX
---
apiVersion: railyard.dev/v1alpha1
kind: AlignedClaimTemplate
metadata:
  name: infiniband
spec:
  gpus: 2
  nicClassName: rdma-infiniband-aligned
  maxDistance: PIX
