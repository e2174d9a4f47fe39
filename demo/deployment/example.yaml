# The label is the only change: each pod gets the NICs of its four GPUs.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 2
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels:
        app: inference
        railyard.dev/rdma: "true"
    spec:
      containers:
        - name: main
          image: my-server:latest
          command: [serve]
          resources:
            limits: {nvidia.com/gpu: 4}
          securityContext:
            capabilities: {drop: [ALL]}
