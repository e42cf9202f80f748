# Push the image to your registry, name it below, fill in the config, and then:
#   kubectl create secret generic rowtide --from-file=password=./password.txt
#   kubectl apply --filename docker/kubernetes.yaml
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
  # For more, set workers.enabled. Without it, copies with one name fence each other in turn.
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
          # Liveness ignores the servers: a restart does not bring a broker back.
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
  # Metrics and the page matter most while the connector is not ready.
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: 9090
      targetPort: http
