# Runs train.py in one pod for each task. It needs Kubernetes 1.29 or later, and no operator.
# Build the image from the Dockerfile, and name it on each "image:" line. Then:
#
#     kubectl apply -f kubernetes.yaml
#     kubectl logs --selector app=@{name} --prefix --follow --max-log-requests @{tasks}
#     kubectl delete jobs --selector app=@{name}    # apply again to resume from the last checkpoint
#     kubectl delete -f kubernetes.yaml    # this deletes the volume too, with the checkpoints
#
# To change the number of tasks, change "completions" and "parallelism", and the addresses in every TF_CONFIG.

# TensorFlow's ports have no authentication: whoever reaches one can run code in the pod. This lets in only the pods
# of this run. It has no effect unless the cluster's network plugin enforces NetworkPolicy.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: @{name}
  labels: {app: @{name}}
spec:
  podSelector:
    matchLabels: {app: @{name}}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: @{name}}
---
# This gives each pod the DNS name JOB-INDEX.@{name}.
apiVersion: v1
kind: Service
metadata:
  name: @{name}
  labels: {app: @{name}}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # the tasks look each other up while they start
  selector: {app: @{name}}
  ports:
    - {name: tensorflow, port: @{port}}
---
# The working directory of all tasks. Checkpoints go here, and so must data that train.py reads by a relative path.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: @{name}
  labels: {app: @{name}}
spec:
  accessModes: [ReadWriteMany]
  # If the claim stays Pending, name a class that several nodes can mount, such as one on NFS.
  # storageClassName: nfs
  resources:
    requests: {storage: 10Gi}
@{jobs}
