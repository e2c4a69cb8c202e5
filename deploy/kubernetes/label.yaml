# The labelling page. It does not start without the secret that holds the teachers' and owners' tokens.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-alp-label
spec:
  # One page keeps two people from being shown the same request.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: &label {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: label}
  template:
    metadata:
      labels: *label
    spec:
      automountServiceAccountToken: false
      # The variables that Kubernetes makes for our Services would start with STREAM_ALP_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: label
          image: stream-alp
          args: [label, --host=0.0.0.0, --port=8077, --tokens=/etc/stream-alp/tokens.toml]
          envFrom:
            - configMapRef: {name: stream-alp}
            - secretRef: {name: stream-alp-kafka, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          ports:
            - {name: http, containerPort: 8077}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/stream-alp}
            - {name: tmp, mountPath: /tmp}
            - {name: tokens, mountPath: /etc/stream-alp, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: tokens, secret: {secretName: stream-alp-tokens}}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-alp-label
spec:
  selector: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: label}
  ports:
    - {name: http, port: 8077, targetPort: http}
