# Lets an InferenceService with `runtime: treadle` serve a plan, an ONNX file or a Triton repository.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: treadle
spec:
  annotations:
    prometheus.kserve.io/port: "8002"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - {name: tensorrt, version: "10"}
    - {name: onnx, version: "1"}
    - {name: triton, version: "2"}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: treadle  # Built from deploy/Dockerfile, and pushed to your registry.
      args: [/mnt/models, --http-port=8080, --grpc-port=9000, --threads=2]
      resources:
        requests: {cpu: "4", memory: 4Gi}
        limits: {memory: 8Gi, nvidia.com/gpu: "1"}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 2
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
