# One agent on each node follows the pods' logs, and forwards them to a central agent.
#
#   kubectl create namespace ackline
#   kubectl --namespace ackline create secret generic ackline --from-file=agent.toml
#
# with this agent.toml:
#
#   data_directory = "/var/lib/ackline"
#   max_queue_size = "2GiB"
#
#   [[input]]
#   files = ["/var/log/pods/*/*/*.log"]
#   exclude = ["/var/log/pods/ackline_*/*/*"]
#   queue = "pods"
#   format = "cri"
#   join_traces = true
#
#   [[forward]]
#   queue = "pods"
#   agent = "logs.example:16400"
#   secret = "the central agent's secret"
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ackline
  namespace: ackline
spec:
  selector:
    matchLabels: {app: ackline}
  template:
    metadata:
      labels: {app: ackline}
    spec:
      automountServiceAccountToken: false
      tolerations:
        - operator: Exists
      containers:
        - name: agent
          image: registry.example/ackline:0.1.0
          command: [ackline, agent, --config, /etc/ackline/agent.toml]
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            # kubelet's logs belong to root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: data, mountPath: /var/lib/ackline}
            - {name: config, mountPath: /etc/ackline, readOnly: true}
      volumes:
        - name: pods
          hostPath: {path: /var/log/pods}
        - name: data
          hostPath: {path: /var/lib/ackline, type: DirectoryOrCreate}
        - name: config
          secret: {secretName: ackline}
