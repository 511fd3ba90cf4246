# toolgate as a service in a cluster, with a pod for each sandbox. See docs/cluster.md.
# The gateway has a namespace of its own, so that its rights over pods do not reach itself or its secret.
apiVersion: v1
kind: Namespace
metadata:
  name: toolgate
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Namespace
metadata:
  name: toolgate-agents
  # Sandboxes with `root` need `baseline` here.
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: toolgate, namespace: toolgate}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: toolgate, namespace: toolgate-agents}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, patch, delete]}
  - {apiGroups: [""], resources: [pods/exec, pods/attach], verbs: [create, get]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: toolgate, namespace: toolgate-agents}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: toolgate}
subjects: [{kind: ServiceAccount, name: toolgate, namespace: toolgate}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: toolgate, namespace: toolgate}
spec:
  # Any replica serves a sandbox that persists. Any other sandbox belongs to the replica that made it.
  replicas: 3
  selector: {matchLabels: {app: toolgate}}
  template:
    metadata: {labels: {app: toolgate}}
    spec:
      serviceAccountName: toolgate
      # They would set TOOLGATE_PORT.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: toolgate
          image: localhost/toolgate:1
          args:
            - serve
            - --host=0.0.0.0
            - --port=8080
            - --tools=all
            - --tools-runtime=k8s:python:3.13
            - --k8s-namespace=toolgate-agents
            - --user=65532:65532
            - --memory=1g
            - --max-sandboxes=1000
          env:
            - {name: HOME, value: /state}
            - {name: TOOLGATE_API_KEY, valueFrom: {secretKeyRef: {name: toolgate, key: api-key}}}
            - {name: TOOLGATE_OPERATOR_TOKEN, valueFrom: {secretKeyRef: {name: toolgate, key: operator-token}}}
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /health, port: http}, periodSeconds: 2}
          resources: {requests: {cpu: 100m, memory: 256Mi}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts: [{name: state, mountPath: /state}]
      # Each replica has its own log and snapshots here. To keep those, use a StatefulSet with a volume claim.
      volumes: [{name: state, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: toolgate, namespace: toolgate}
spec:
  selector: {app: toolgate}
  # A client stays with one replica, which has its snapshots and its background commands.
  sessionAffinity: ClientIP
  ports: [{name: http, port: 8080, targetPort: http}]
