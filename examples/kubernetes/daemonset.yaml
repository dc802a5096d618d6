apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: logchute
  namespace: logging
spec:
  selector:
    matchLabels: {app: logchute}
  template:
    metadata:
      labels: {app: logchute}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      nodeSelector: {kubernetes.io/os: linux}
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        - name: logchute
          image: registry.example.com/logchute
          args: [agent, -n, a1, -f, /etc/logchute/flume.conf, -Dflume.monitoring.type=http]
          ports:
            - {name: metrics, containerPort: 41414}
          # There is no liveness probe, since a restart mends neither a full channel nor a collector that is down.
          readinessProbe:
            httpGet: {path: /health, port: metrics}
          securityContext:
            # The logs belong to root. As their owner it may also ask whether they have a writer.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: state, mountPath: /var/lib/logchute}
            - {name: config, mountPath: /etc/logchute, readOnly: true}
      volumes:
        - name: pods
          hostPath: {path: /var/log/pods, type: Directory}
        # It must outlive the pod, since it holds the queue and the positions.
        - name: state
          hostPath: {path: /var/lib/logchute, type: DirectoryOrCreate}
        - name: config
          configMap: {name: logchute}
