apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: runguard
  labels:
    app.kubernetes.io/name: runguard
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: runguard
