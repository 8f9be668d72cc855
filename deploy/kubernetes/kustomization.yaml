# Needs the Secret "runguard", and a Redis and a Postgres of your own. See deploy/README.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  - name: runguard
    newName: registry.example.com/runguard # where you pushed the image
    newTag: your-tag
configMapGenerator:
  - name: runguard
    literals:
      - RUNGUARD_PUBLIC_URL=https://runguard.example.com
      - RUNGUARD_SHUTDOWN_SECONDS=60
