apiVersion: v1
kind: Service
metadata:
  name: runguard
  labels:
    app.kubernetes.io/name: runguard
spec:
  selector:
    app.kubernetes.io/name: runguard
  ports:
    - name: http
      port: 8000
      targetPort: http
