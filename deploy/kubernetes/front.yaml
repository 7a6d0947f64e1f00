apiVersion: apps/v1
kind: Deployment
metadata: { name: retigon-front }
spec:
  replicas: 2
  selector: { matchLabels: { app: retigon-front } }
  template:
    metadata: { labels: { app: retigon-front } }
    spec:
      containers:
        - name: node
          args: [serve, --role=listener, --role=delivery, --role=web]
          ports:
            - { name: dicom, containerPort: 11112 }
            - { name: https, containerPort: 8080 }
          resources: { requests: { cpu: 500m, memory: 512Mi }, limits: { memory: 4Gi } }
          startupProbe: { httpGet: { path: /healthz, port: https, scheme: HTTPS }, failureThreshold: 30 }
          livenessProbe: { httpGet: { path: /healthz, port: https, scheme: HTTPS }, timeoutSeconds: 5 }
          # Not /readyz: photographs should still be stored while no worker runs.
          readinessProbe: { tcpSocket: { port: dicom } }
          volumeMounts: [{ name: tls, mountPath: /tls }]
      volumes: [{ name: tls, secret: { secretName: retigon-tls } }]
---
apiVersion: v1
kind: Service
metadata: { name: retigon }
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local  # Senders are known by their address.
  selector: { app: retigon-front }
  ports:
    - { name: dicom, port: 11112, targetPort: dicom }
    - { name: https, port: 443, targetPort: https }
