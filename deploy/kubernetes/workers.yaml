# A StatefulSet gives a worker the same name at every start, so it fences its own last transaction.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: stream-alp-worker
spec:
  serviceName: stream-alp-worker
  replicas: 2
  podManagementPolicy: Parallel
  # Snapshots hold users' text, and only a running worker executes an erasure on its own.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  selector:
    matchLabels: &worker {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *worker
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
          labelSelector: {matchLabels: *worker}
      containers:
        - name: worker
          image: stream-alp
          args:
            - run
            - --worker-name=$(POD_NAME)
            - --snapshots=/var/lib/stream-alp/snapshots
            - --metrics-host=0.0.0.0
            - --metrics-port=9464
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          envFrom:
            - configMapRef: {name: stream-alp}
            - secretRef: {name: stream-alp-kafka, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          ports:
            - {name: metrics, containerPort: 9464}
          # Not /readyz: a worker that cannot build its model must stay up to be reconfigured.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 9
          resources:
            requests: {cpu: "1", memory: 1Gi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/stream-alp}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: home
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: stream-alp-worker
  labels: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: worker}
spec:
  clusterIP: None
  # Prometheus must still find a worker that has stalled.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: worker}
  ports:
    - {name: metrics, port: 9464, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stream-alp-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: worker}
