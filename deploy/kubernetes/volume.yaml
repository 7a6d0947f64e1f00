apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: retigon }
spec:
  accessModes: [ReadWriteMany]
  resources: { requests: { storage: 200Gi } }
