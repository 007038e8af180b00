# Scales on the queue. A replica that serves one request is already at full CPU, so CPU use would say nothing.
# The metric comes from /metrics through Prometheus and its adapter: see docs/scaling.md.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: cria
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: cria
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Pods
      pods:
        metric:
          name: llamacpp:requests_deferred
        target:
          type: AverageValue
          averageValue: "1"
    # Keeps replicas that are busy but have no queue.
    - type: Pods
      pods:
        metric:
          name: llamacpp:requests_processing
        target:
          type: AverageValue
          averageValue: "3"
  behavior:
    scaleDown: # A replica takes its cached conversations with it.
      stabilizationWindowSeconds: 600
      policies:
        - type: Pods
          value: 1
          periodSeconds: 120
