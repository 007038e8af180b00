# The servers. They need the Secret cria-api-key and a model on the volume: see docs/scaling.md.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: cria-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 50Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cria
spec:
  # The autoscaler owns the number of replicas.
  selector:
    matchLabels:
      app: cria
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app: cria
    spec:
      # On SIGTERM a server finishes the requests that it has accepted, queued ones too. This bounds the wait.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: cria
          image: cria:0.1.0
          args: [serve, --model, /models/model.gguf, --ctx-size, "16384", --parallel, "4", --kv-unified]
          env:
            - name: LLAMA_API_KEY
              valueFrom:
                secretKeyRef:
                  name: cria-api-key
                  key: key
          ports:
            - name: http
              containerPort: 8080
          # cria reads both limits: it runs a thread for each core, and refuses a cache that would not fit.
          resources:
            limits:
              cpu: "8"
              memory: 12Gi
          # /health needs no key. It fails while the model loads, and after a device has failed.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
          lifecycle:
            preStop:
              exec:
                command: [sleep, "10"] # Until the router has heard that this replica is going.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: models
              mountPath: /models
              readOnly: true
      volumes:
        - name: models
          persistentVolumeClaim:
            claimName: cria-models
            readOnly: true
---
# Without an address of its own, its name lists the ready replicas, for the router to choose from.
apiVersion: v1
kind: Service
metadata:
  name: cria-replicas
spec:
  clusterIP: None
  selector:
    app: cria
  ports:
    - name: http
      port: 8080
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cria
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app: cria
