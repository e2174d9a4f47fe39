# A master and a worker of four GPUs each, on the same rails.
apiVersion: railyard.dev/v1alpha1
kind: AlignedClaimTemplate
metadata:
  name: four
spec:
  gpus: 4
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: finetune
spec:
  nprocPerNode: "4"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        metadata:
          labels:
            railyard.dev/group: finetune
            railyard.dev/group-size: "2"
        spec:
          resourceClaims:
            - {name: gpus, resourceClaimTemplateName: four}
          containers:
            - name: pytorch
              image: my-trainer:latest
              command: [torchrun, train.py]
              resources:
                claims: [{name: gpus}]
    Worker:
      replicas: 1
      template: *pod
