# Add this to Kueue's own configuration, and turn on its DynamicResourceAllocation
# gate. Jobs whose templates name claims of these classes then count against the same queue.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources:
  deviceClassMappings:
    - name: nvidia.com/gpu
      deviceClassNames: [gpu.nvidia.com]
    - name: railyard.dev/nic
      deviceClassNames: [rdma, rdma-roce, rdma-infiniband, rdma-storage]
