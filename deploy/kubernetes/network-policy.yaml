# Metrics need no password and name tasks and teachers, so only Prometheus may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stream-alp-worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: worker}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: metrics}
---
# The API's port checks tokens, so it is open to every client.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stream-alp-serve
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: stream-alp, app.kubernetes.io/component: serve}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: http}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {port: metrics}
