# Two gateways on a Redis or Valkey of yours. Set the image, the upstream and the trusted network, and then:
#   kubectl create secret generic pegel --from-literal=PEGEL_ADMIN_TOKEN=... --from-literal=REDIS_URL=redis://...
apiVersion: v1
kind: ConfigMap
metadata:
  name: pegel
data:
  pegel.toml: |
    trusted_proxies = ["10.0.0.0/16"] # the pods of your ingress

    [store]
    url = "${REDIS_URL}"

    [upstreams.app]
    url = "http://app:3000"

    [limits.minute]
    requests = 60
    window = "1m"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pegel
spec:
  replicas: 2
  selector:
    matchLabels: { app: pegel }
  template:
    metadata:
      labels: { app: pegel }
    spec:
      terminationGracePeriodSeconds: 45
      # A Service named pegel would otherwise set PEGEL_* variables of its own.
      enableServiceLinks: false
      containers:
        - name: pegel
          image: pegel:0.1.0
          env:
            - { name: PEGEL_ADMIN_LISTEN, value: "0.0.0.0:8081" }
          envFrom:
            - secretRef: { name: pegel }
          ports:
            - { name: http, containerPort: 8080 }
            - { name: admin, containerPort: 8081 }
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
          lifecycle:
            # Lets the Service stop sending connections before the listener closes.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 250m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            readOnlyRootFilesystem: true
            runAsNonRoot: true
          volumeMounts:
            - { name: policy, mountPath: /etc/pegel, readOnly: true }
      volumes:
        - name: policy
          configMap: { name: pegel }
---
apiVersion: v1
kind: Service
metadata:
  name: pegel
spec:
  selector: { app: pegel }
  ports:
    - { name: http, port: 80, targetPort: http }
