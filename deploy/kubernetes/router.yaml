# HAProxy, which sends every turn of a conversation to the replica that has its earlier turns in the cache.
apiVersion: v1
kind: ConfigMap
metadata:
  name: cria-router
data:
  haproxy.cfg: |
    global
      maxconn 1000
      # How much of a request is searched for its first message.
      tune.bufsize 262144

    defaults
      mode http
      timeout connect 2s
      timeout http-request 60s
      timeout client 1h
      timeout server 1h

    resolvers cluster
      parse-resolv-conf
      accepted_payload_size 8192
      hold valid 2s
      hold obsolete 2s

    frontend clients
      bind :8080
      monitor-uri /router-health
      default_backend replicas

    backend replicas
      # The first of these that a request has names its conversation. Without any, replicas take turns.
      # A system prompt is skipped, as many conversations share one.
      option http-buffer-request
      acl user_opens req.body,json_query('$.messages[0].role') -m str user
      http-request set-var(txn.chat,ifnotset) req.fhdr(x-conversation-id)
      http-request set-var(txn.chat,ifnotset) req.body,json_query('$.prompt_cache_key')
      http-request set-var(txn.chat,ifnotset) req.body,json_query('$.messages[0].content[0].text') if user_opens
      http-request set-var(txn.chat,ifnotset) req.body,json_query('$.messages[0].content') if user_opens
      http-request set-var(txn.chat,ifnotset) req.body,json_query('$.messages[1].content[0].text')
      http-request set-var(txn.chat,ifnotset) req.body,json_query('$.messages[1].content')
      http-request set-var(txn.chat,ifnotset) req.body,json_query('$.prompt'),bytes(0,256)
      balance hash var(txn.chat)
      # Few conversations move when a replica comes or goes. Load is no reason to move: hash-balance-factor would
      # send a turn elsewhere for a single other request.
      hash-type consistent

      # A replica that is stopping refuses connections, and the request goes to another.
      option http-server-close
      http-reuse never
      option redispatch 1
      retries 3
      retry-on conn-failure empty-response
      option httpchk GET /health
      default-server check inter 2s fall 2 rise 1
      server-template cria 16 "cria-replicas.${NAMESPACE}.svc.cluster.local:8080" resolvers cluster init-addr none
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cria-router
spec:
  replicas: 1 # Two would number the servers differently, and so disagree on where a conversation lives.
  selector:
    matchLabels:
      app: cria-router
  template:
    metadata:
      labels:
        app: cria-router
    spec:
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      containers:
        - name: haproxy
          image: haproxy:2.6
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
          ports:
            - name: http
              containerPort: 8080
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          readinessProbe:
            httpGet: {path: /router-health, port: http}
          lifecycle:
            preStop:
              exec:
                command: [sleep, "10"]
          volumeMounts:
            - name: settings
              mountPath: /usr/local/etc/haproxy
      volumes:
        - name: settings
          configMap:
            name: cria-router
---
# What clients and an Ingress connect to.
apiVersion: v1
kind: Service
metadata:
  name: cria
spec:
  selector:
    app: cria-router
  ports:
    - name: http
      port: 80
      targetPort: http
