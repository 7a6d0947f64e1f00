# Needs a PostgreSQL server, a ReadWriteMany volume and two secrets: see docs/operations.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [volume.yaml, front.yaml, workers.yaml]
configMapGenerator:
  - { name: retigon, files: [retigon.toml] }
images:
  - { name: retigon-node, newName: retigon-node, newTag: "0.2.0" }
patches:
  - { path: pod.yaml, target: { kind: Deployment } }
