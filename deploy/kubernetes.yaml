# Two servers behind one Service. Set the image and the model, then:
#   kubectl apply -f deploy/kubernetes.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: foveal
spec:
  replicas: 2
  strategy:
    rollingUpdate: # An update needs no spare GPU.
      maxSurge: 0
      maxUnavailable: 1
  selector:
    matchLabels:
      app: foveal
  template:
    metadata:
      labels:
        app: foveal
    spec:
      # The pause of preStop, then --shutdown-timeout, then time to end what is left.
      terminationGracePeriodSeconds: 80
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: foveal
          image: foveal:0.1.0 # Built from the Dockerfile, and pushed where the cluster can pull it.
          args:
            - serve
            - Qwen/Qwen3-VL-8B-Instruct
            - "--host=::" # Every interface, IPv4 and IPv6.
            - --port=8000
            - --shutdown-timeout=60
          env:
            - name: HF_TOKEN # For gated models.
              valueFrom:
                secretKeyRef: { name: foveal, key: hf-token, optional: true }
            - name: VLLM_API_KEY # Probes and /metrics need no key.
              valueFrom:
                secretKeyRef: { name: foveal, key: api-key, optional: true }
          ports:
            - name: http
              containerPort: 8000
          resources:
            requests:
              cpu: "4"
              memory: 16Gi
            limits:
              nvidia.com/gpu: 1 # --tensor-parallel-size times --data-parallel-size.
          # Connections are refused until the model is loaded. This allows 30 minutes to download it.
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          livenessProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # foveal stops listening at SIGTERM, so routers must hear first that the pod is leaving.
            preStop:
              exec:
                command: [sleep, "10"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: cache, mountPath: /cache }
            - { name: shared-memory, mountPath: /dev/shm }
      volumes:
        # Each new pod downloads the model. To do so once, use a ReadWriteMany claim instead.
        - name: cache
          emptyDir: {}
        - name: shared-memory # For NCCL.
          emptyDir: { medium: Memory, sizeLimit: 1Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: foveal
spec:
  selector:
    app: foveal
  ports:
    - name: http
      port: 8000
      targetPort: http
