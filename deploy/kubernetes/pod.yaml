# What every role's pod has in common.
apiVersion: apps/v1
kind: Deployment
metadata: { name: every }
spec:
  template:
    spec:
      terminationGracePeriodSeconds: 40
      enableServiceLinks: false  # They would be RETIGON_… variables.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: node
          image: retigon-node
          env:
            - { name: TZ, value: Etc/UTC }  # The clinic's zone, such as Europe/Lisbon.
            - { name: RETIGON_CONFIG, value: /etc/retigon/retigon.toml }
            - { name: RETIGON_DATABASE_URL, valueFrom: { secretKeyRef: { name: retigon-database, key: url } } }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /var/lib/retigon }
            - { name: config, mountPath: /etc/retigon }
            - { name: cache, mountPath: /var/cache/retigon }
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: data, persistentVolumeClaim: { claimName: retigon } }
        - { name: config, configMap: { name: retigon } }
        - { name: cache, emptyDir: {} }
        - { name: scratch, emptyDir: {} }
