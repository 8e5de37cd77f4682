# An agent on every node. Set the image and the server's address, and first:
#     kubectl create namespace reconcile
#     kubectl label namespace reconcile pod-security.kubernetes.io/enforce=privileged
#     kubectl -n reconcile create secret generic reconcile-agent --from-file=ca.pem --from-file=join.token
# A node that joins later needs a token that has not expired; the agent reads the secret again at each attempt.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: reconcile-agent
  namespace: reconcile
spec:
  selector:
    matchLabels: { app: reconcile-agent }
  template:
    metadata:
      labels: { app: reconcile-agent }
    spec:
      # It counts on the node's NICs, and names the node's processes.
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      tolerations: [{ operator: Exists }]
      containers:
        - name: agent
          image: reconcile-agent:0.1.0
          args: ["run", "--name", "$(NODE)", "--host-root", "/host"]
          env:
            - { name: NODE, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: RECONCILE_AGENT_SERVER, value: "https://reconcile.example.com:8471" }
            - { name: RECONCILE_CA_FILE, value: /etc/reconcile-agent/ca.pem }
            - { name: RECONCILE_JOIN_TOKEN_FILE, value: /etc/reconcile-agent/join.token }
          resources:
            requests: { cpu: 20m, memory: 64Mi }
            limits: { memory: 256Mi }
          securityContext:
            readOnlyRootFilesystem: true
            # The runtimes' default profile keeps a container from reading other processes' sockets.
            appArmorProfile: { type: Unconfined }
            capabilities:
              drop: [ALL]
              # The agent gives up the last two as it starts, and then forbids itself new privileges. Kubernetes does not
              # promise allowPrivilegeEscalation: false beside SYS_ADMIN.
              add: [BPF, PERFMON, NET_ADMIN, SYSLOG, SYS_PTRACE, DAC_READ_SEARCH, SYS_ADMIN, SETPCAP]
          volumeMounts:
            - { name: secret, mountPath: /etc/reconcile-agent, readOnly: true }
            - { name: state, mountPath: /var/lib/reconcile-agent }
            - { name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true }
            # The node's image, accounts and pods' names, and the parts of /proc and /sys that a container lacks.
            - { name: node, mountPath: /host, readOnly: true, mountPropagation: HostToContainer }
      volumes:
        - { name: secret, secret: { secretName: reconcile-agent, defaultMode: 256 } }
        - { name: state, hostPath: { path: /var/lib/reconcile-agent, type: DirectoryOrCreate } }
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: node, hostPath: { path: /, type: Directory } }
