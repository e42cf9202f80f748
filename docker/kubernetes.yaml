# To deploy rowtide:
# 1. Push the image to your registry, and put its name in the Deployment's `image`.
# 2. Fill in rowtide.toml in the ConfigMap.
# 3. kubectl create secret generic rowtide --from-file=password=./password.txt
# 4. kubectl apply --filename docker/kubernetes.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: rowtide
data:
  rowtide.toml: |
    name = "hr"

    [source]
    host = "db.example.com"
    database = "HR"
    user = "rowtide"
    password_file = "/etc/rowtide/secret/password"

    [kafka]
    brokers = "kafka.example.com:9092"
    schema_registry = "http://registry.example.com:8081"

    [log]
    format = "json"

    [[tables]]
    name = "dbo.Emp"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rowtide
spec:
  # To run more replicas, set workers.enabled. Without it, each copy that starts makes the other
  # exit, and Kubernetes restarts them in turn for ever.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: rowtide
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: rowtide
          image: registry.example.com/rowtide:0.1.0
          env:
            - name: ROWTIDE_CONFIG
              value: /etc/rowtide/config/rowtide.toml
          ports:
            - name: http
              containerPort: 9090
          # /healthz does not depend on SQL Server or Kafka, because restarting rowtide would not
          # bring either of them back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 128Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/rowtide/config, readOnly: true }
            - { name: secret, mountPath: /etc/rowtide/secret, readOnly: true }
            # A resync and `verify` sort keys in temporary files.
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          configMap: { name: rowtide }
        - name: secret
          secret: { secretName: rowtide, defaultMode: 288 } # 0440
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: rowtide
  labels:
    app.kubernetes.io/name: rowtide
spec:
  selector:
    app.kubernetes.io/name: rowtide
  # The metrics and the status page are needed most while the connector is not ready.
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: 9090
      targetPort: http
