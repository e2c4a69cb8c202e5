# Creates the topics and records the settings. Workers fail and restart until it has run.
apiVersion: batch/v1
kind: Job
metadata:
  name: stream-alp-init
spec:
  # A Job cannot be changed, so it must be gone before the next `kubectl apply`.
  ttlSecondsAfterFinished: 60
  template:
    metadata:
      labels: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: init}
    spec:
      restartPolicy: OnFailure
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
        - name: init
          image: stream-alp
          args: [init, --if-missing]
          envFrom:
            - configMapRef: {name: stream-alp}
            - secretRef: {name: stream-alp-kafka, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          volumeMounts:
            - {name: home, mountPath: /var/lib/stream-alp}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
