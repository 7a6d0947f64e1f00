# The supervisor restarts a worker that dies or hangs, so these need no probe.
# A GPU needs the image built with EXTRAS=[cuda]. Without one, remove the nvidia.com/gpu limit.
apiVersion: apps/v1
kind: Deployment
metadata: { name: retigon-workers }
spec:
  replicas: 1
  strategy: { type: Recreate }
  selector: { matchLabels: { app: retigon-workers } }
  template:
    metadata: { labels: { app: retigon-workers } }
    spec:
      tolerations: [{ key: nvidia.com/gpu, operator: Exists }]
      containers:
        - name: node
          args: [serve, --role=worker]
          resources: { requests: { cpu: "4", memory: 4Gi }, limits: { memory: 8Gi, nvidia.com/gpu: 1 } }
