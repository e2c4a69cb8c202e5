# The HTTP API. It does not start without the secret that holds its clients' tokens.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stream-alp-serve
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: &serve {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: serve}
  template:
    metadata:
      labels: *serve
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      terminationGracePeriodSeconds: 60
      automountServiceAccountToken: false
      # The variables that Kubernetes makes for our Services would start with STREAM_ALP_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *serve}
      containers:
        - name: serve
          image: stream-alp
          args:
            - serve
            - --host=0.0.0.0
            - --port=8078
            - --tokens=/etc/stream-alp/tokens.toml
            - --metrics-host=0.0.0.0
            - --metrics-port=9464
          envFrom:
            - configMapRef: {name: stream-alp}
            - secretRef: {name: stream-alp-kafka, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          ports:
            - {name: http, containerPort: 8078}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          # It passes while Kafka is unreachable, because predictions continue.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 9
          # The Service routes requests to a pod for a moment after its deletion.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/stream-alp}
            - {name: tmp, mountPath: /tmp}
            - {name: tokens, mountPath: /etc/stream-alp, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: tokens, secret: {secretName: stream-alp-serve-tokens}}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-alp-serve
spec:
  selector: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: serve}
  ports:
    - {name: http, port: 8078, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-alp-serve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: serve}
