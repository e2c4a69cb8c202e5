# Set the image and the settings, make the secrets that docs/operating.md lists, and then:
#   kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [init.yaml, workers.yaml, label.yaml, serve.yaml, network-policy.yaml]
images:
  - name: stream-alp
    newTag: 0.1.0
configMapGenerator:
  - name: stream-alp
    literals:
      - STREAM_ALP_BOOTSTRAP=kafka:9092
      - STREAM_ALP_APP=inbox
      - STREAM_ALP_CLASSES=ham,spam
      - STREAM_ALP_LABELS_PER_HOUR=600
      - STREAM_ALP_PARTITIONS=6
