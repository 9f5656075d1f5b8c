# Serves the volume claim `models`, on one card a pod, and adds pods as requests wait longer.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: treadle
spec:
  selector:
    matchLabels: {app: treadle}
  template:
    metadata:
      labels: {app: treadle}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8002"}
    spec:
      # The pause below, and the server's 30 s to drain.
      terminationGracePeriodSeconds: 40
      containers:
        - name: treadle
          image: treadle  # Built from deploy/Dockerfile, and pushed to your registry.
          args: [/mnt/models, --threads=2]
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: "1"}
          # It is live while it builds plans and while it replaces a worker, so neither gets the pod restarted.
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 2
          # Lets the Service stop sending new connections before the ports close.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /mnt/models, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models}
        - name: scratch
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: treadle
spec:
  selector: {app: treadle}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: treadle
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: treadle}
  minReplicas: 1
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: treadle_queue_us}  # Defined in prometheus-adapter.yaml.
        target: {type: AverageValue, averageValue: "10000"}
