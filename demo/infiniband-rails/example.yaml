# Eight InfiniBand rails on DGX A100s: 8 VFs per port, and a /24 per rail.
apiVersion: railyard.dev/v1alpha1
kind: RDMANodePolicy
metadata:
  name: dgx-a100
spec:
  nics:
    - selector: {vendor: "15b3", linkLayer: InfiniBand}
      numVFs: 8
      network: rails
---
apiVersion: railyard.dev/v1alpha1
kind: RDMANetwork
metadata:
  name: rails
spec:
  subnets:
    - cidr: 10.100.0.0/21 # rail 0 gets 10.100.0.0/24, and rail 7 10.100.7.0/24
      railPrefixLength: 24
---
apiVersion: railyard.dev/v1alpha1
kind: AlignedClaimTemplate
metadata:
  name: eight
spec:
  gpus: 8
  nicClassName: rdma-infiniband-aligned
