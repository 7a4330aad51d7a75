# An example that has not been run. Build the image of the Dockerfile beside this, name it below, and:
#   kubectl create secret generic spandrel --from-file=password --from-file=cluster-key
#   kubectl create configmap spandrel --from-literal=found=yes
#   kubectl apply -f docs/deploy/kubernetes.yaml
# Once the pods are ready, run `kubectl delete configmap spandrel`. From then on the first pod joins
# the others if it loses its volume, and does not found an empty cluster.
apiVersion: v1
kind: Service
metadata: {name: spandrel-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # A node is not ready until it has reached the others.
  selector: {app: spandrel}
  ports: [{name: peer, port: 7440}]
---
apiVersion: v1
kind: Service
metadata: {name: spandrel}
spec:
  selector: {app: spandrel}
  ports: [{name: sql, port: 5440}, {name: http, port: 8440}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: spandrel}
spec:
  maxUnavailable: 1
  selector: {matchLabels: {app: spandrel}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: spandrel}
spec:
  serviceName: spandrel-peers
  replicas: 3
  podManagementPolicy: Parallel # After a stop of all, none is ready until a majority runs.
  selector: {matchLabels: {app: spandrel}}
  template:
    metadata: {labels: {app: spandrel}}
    spec:
      enableServiceLinks: false # They would set variables whose names begin with SPANDREL_.
      securityContext: {runAsNonRoot: true, fsGroup: 5440, fsGroupChangePolicy: OnRootMismatch}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: spandrel}}}
      containers:
        - name: spandrel
          image: spandrel
          command:
            - sh
            - -c
            - |
              if [ "$HOSTNAME" != spandrel-0 ] || [ "$FOUND" != yes ]; then
                for other in spandrel-0 spandrel-1 spandrel-2; do
                  [ $other = "$HOSTNAME" ] || export SPANDREL_JOIN=${SPANDREL_JOIN:+$SPANDREL_JOIN,}$other.spandrel-peers:7440
                done
              fi
              exec spandrel start --data /data/node --advertise "$HOSTNAME.spandrel-peers:7440"
          env:
            - {name: FOUND, valueFrom: {configMapKeyRef: {name: spandrel, key: found, optional: true}}}
            - {name: SPANDREL_PASSWORD_FILE, value: /secrets/password}
            - {name: SPANDREL_CLUSTER_KEY_FILE, value: /secrets/cluster-key}
            - {name: SPANDREL_TLS_NAMES, value: spandrel}
            - {name: SPANDREL_MEMORY, value: 3GiB}
            - {name: SPANDREL_LOG_FORMAT, value: json}
          resources: {requests: {cpu: "2", memory: 4Gi}, limits: {memory: 4Gi}}
          livenessProbe: {httpGet: {path: /healthz, port: 8440}, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: 8440}, timeoutSeconds: 2}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - {name: secrets, secret: {secretName: spandrel, defaultMode: 0440}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
