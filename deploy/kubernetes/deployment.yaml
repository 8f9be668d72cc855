apiVersion: apps/v1
kind: Deployment
metadata:
  name: runguard
  labels:
    app.kubernetes.io/name: runguard
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: runguard
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: runguard
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
        prometheus.io/path: /metrics
    spec:
      # The preStop pause, RUNGUARD_SHUTDOWN_SECONDS for streams, and 15 s for the rest of the shutdown.
      terminationGracePeriodSeconds: 80
      automountServiceAccountToken: false
      enableServiceLinks: false # the Service would add variables that start with RUNGUARD_
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: runguard
      containers:
        - name: runguard
          image: runguard
          ports:
            - name: http
              containerPort: 8000
          envFrom:
            - configMapRef:
                name: runguard
          # One by one, so that a pod with a key missing fails to start and does not fall back to a SQLite of its own.
          env:
            - name: RUNGUARD_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: runguard, key: RUNGUARD_DATABASE_URL}
            - name: RUNGUARD_REDIS_URL
              valueFrom:
                secretKeyRef: {name: runguard, key: RUNGUARD_REDIS_URL}
            - name: RUNGUARD_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: runguard, key: RUNGUARD_SECRET_KEY}
            - name: RUNGUARD_OIDC_CLIENT_SECRET
              valueFrom:
                secretKeyRef: {name: runguard, key: RUNGUARD_OIDC_CLIENT_SECRET, optional: true}
          # No CPU limit: throttling would delay every agent's next action.
          resources:
            requests:
              cpu: 500m
              memory: 320Mi
            limits:
              memory: 768Mi # 512Mi with the request bodies' budget full, and room for an outage and large answers
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # It stays ready while a store is down, so an outage there does not remove every pod.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"] # until the Service has stopped sending requests here
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir:
            sizeLimit: 128Mi
