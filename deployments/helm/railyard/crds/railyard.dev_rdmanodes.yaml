---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rdmanodes.railyard.dev
spec:
  group: railyard.dev
  names:
    categories:
    - railyard
    kind: RDMANode
    listKind: RDMANodeList
    plural: rdmanodes
    shortNames:
    - rn
    singular: rdmanode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Summary
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: RDMANode shows what the plugin found on the Node of the same
          name.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: RDMANodeSpec is written by the controller.
            properties:
              blocks:
                description: Blocks are the addresses that the node may lease to its
                  pods.
                items:
                  description: AddressBlock is a range of addresses that belongs to
                    one node.
                  properties:
                    first:
                      description: First is its lowest address.
                      type: string
                    id:
                      description: ID is never used again, even for the same addresses.
                      type: string
                    last:
                      description: Last is its highest address.
                      type: string
                    network:
                      description: Network names the RDMANetwork.
                      type: string
                    rail:
                      description: Rail is -1 for storage NICs.
                      format: int32
                      type: integer
                    retiring:
                      description: |-
                        Retiring is set once the network no longer has these addresses for the
                        node. The node leases no more of them, and reports when the last is released.
                      type: boolean
                  required:
                  - first
                  - id
                  - last
                  - network
                  - rail
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - id
                x-kubernetes-list-type: map
            type: object
          status:
            description: RDMANodeStatus is written by the node's plugin.
            properties:
              conditions:
                description: Conditions has Ready and ContainerSettings.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              drainedBlocks:
                description: DrainedBlocks holds the IDs of the retiring blocks that
                  have no leases.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              gpus:
                description: GPUs are in PCI order.
                items:
                  description: GPUStatus is one GPU and the NICs chosen for it.
                  properties:
                    distance:
                      description: Distance is that of the paired NICs.
                      enum:
                      - PIX
                      - PXB
                      - PHB
                      - NODE
                      - SYS
                      type: string
                    location:
                      description: Location is a device's place in the PCIe tree.
                      properties:
                        numaNode:
                          description: NUMANode is absent where the firmware reports
                            none.
                          format: int32
                          type: integer
                        root:
                          description: Root is absent where a topology file overrides
                            sysfs.
                          type: string
                        switches:
                          description: Switches lead down from the root.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    missing:
                      description: Missing is set for a GPU that was seen before and
                        has left the bus.
                      type: boolean
                    nearest:
                      description: Nearest holds every NIC at NearestDistance, whatever
                        its role.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    nearestDistance:
                      description: |-
                        Distance is the length of the PCIe path between a GPU and a NIC, in the
                        terms of `nvidia-smi topo`.
                      enum:
                      - PIX
                      - PXB
                      - PHB
                      - NODE
                      - SYS
                      type: string
                    paired:
                      description: Paired holds the PCI addresses of the NICs that
                        come with this GPU.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    pciAddress:
                      description: PCIAddress is the GPU's.
                      type: string
                  required:
                  - pciAddress
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              netnsMode:
                description: 'NetnsMode is the kernel''s RDMA network namespace mode:
                  shared or exclusive.'
                type: string
              nics:
                description: NICs are the physical functions, in PCI order.
                items:
                  description: NICStatus is one physical function and what it is used
                    for.
                  properties:
                    fault:
                      description: Fault is the reason while it is unhealthy.
                      type: string
                    guids:
                      description: GUIDs are those of its InfiniBand ports, and then
                        of its VFs'. Partitions list them.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    linkLayer:
                      description: LinkLayer is the kind of RDMA network that a NIC
                        is on.
                      enum:
                      - RoCE
                      - InfiniBand
                      - EFA
                      - iWARP
                      type: string
                    location:
                      description: Location is a device's place in the PCIe tree.
                      properties:
                        numaNode:
                          description: NUMANode is absent where the firmware reports
                            none.
                          format: int32
                          type: integer
                        root:
                          description: Root is absent where a topology file overrides
                            sysfs.
                          type: string
                        switches:
                          description: Switches lead down from the root.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      type: object
                    missing:
                      description: Missing is set for a NIC that was seen before and
                        has gone.
                      type: boolean
                    mode:
                      description: Mode is how a NIC is divided among pods.
                      enum:
                      - VF
                      - Shared
                      - Exclusive
                      type: string
                    netdevs:
                      description: Netdevs names its network interfaces.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    pciAddress:
                      description: PCIAddress is the physical function's.
                      type: string
                    policy:
                      description: Policy names the RDMANodePolicy whose rule selected
                        the NIC.
                      type: string
                    provisioning:
                      description: Provisioning is set if the policy asks for a number
                        of VFs or an MTU.
                      properties:
                        message:
                          description: Message has the cause and the fix.
                          type: string
                        reason:
                          description: Reason is one word for the cause.
                          type: string
                        state:
                          description: ProvisioningState says how far a NIC is from
                            what its policy asks.
                          enum:
                          - Applied
                          - Waiting
                          - Failed
                          type: string
                      required:
                      - state
                      type: object
                    rail:
                      description: Rail is set for compute NICs.
                      format: int32
                      type: integer
                    rateMbps:
                      description: RateMbps is the rate at which the NIC last ran.
                      format: int32
                      type: integer
                    rdmaDevices:
                      description: RDMADevices names its RDMA devices, such as mlx5_0.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    role:
                      description: Role is what a NIC is used for.
                      enum:
                      - Compute
                      - Storage
                      - Host
                      type: string
                    up:
                      description: Up is set while a port is active.
                      type: boolean
                    vfs:
                      description: VFs is the number of virtual functions.
                      format: int32
                      type: integer
                  required:
                  - linkLayer
                  - pciAddress
                  - role
                  - up
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              policies:
                description: |-
                  Policies names the RDMANodePolicies that select the node, in the order
                  in which they are tried.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: atomic
              topologyFile:
                description: TopologyFile is the path of the NCCL topology file that
                  overrides sysfs.
                type: string
              withheld:
                description: Withheld lists what is not published, and why.
                items:
                  description: Withheld says why a device is not published.
                  properties:
                    device:
                      description: |-
                        Device is the PCI address of a NIC or VF, that of a GPU whose pair is
                        withheld, or the name of an RDMA device that has no PCI function.
                      type: string
                    message:
                      description: Message names the cause and the fix.
                      type: string
                    reason:
                      description: Reason is one word, for programs.
                      type: string
                  required:
                  - device
                  - message
                  - reason
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
