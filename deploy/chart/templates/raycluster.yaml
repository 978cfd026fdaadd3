{{- $workers := .Values.workers }}
{{- /* The API server accepts such a group. */}}
{{- if or (gt (int $workers.least) (int $workers.most)) (lt (int $workers.most) 1) }}
{{- fail "workers.most must be at least 1, and at least workers.least" }}
{{- end }}
{{- $devices := int ($workers.gpus | default $workers.cores) }}
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: {{ .Release.Name }}
spec:
  rayVersion: {{ .Values.rayVersion | quote }}
  authOptions: {mode: token, secretName: {{ include "upreel.secret" . | quote }}}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: {{ int $workers.idleSeconds }}}
  headGroupSpec:
    rayStartParams: {num-cpus: "0", num-gpus: "0"}
    template:
      metadata:
        labels: {app.kubernetes.io/instance: {{ .Release.Name | quote }}, app.kubernetes.io/component: service}
      spec:
        {{- include "upreel.pod" . | nindent 8 }}
          - name: state
            persistentVolumeClaim: {claimName: {{ .Values.state.existingClaim | default (print .Release.Name "-state") | quote }}}
          - {name: ray-logs, emptyDir: {}}
        containers:
          - name: ray-head
            image: {{ include "upreel.image" . }}
            resources: {{ toJson .Values.head.resources }}
            volumeMounts:
              - {name: media, mountPath: /media}
              - {name: ray-logs, mountPath: /tmp/ray}
          # A Ray driver must be on one of the cluster's nodes, so the service shares the head's pod and its sockets.
          - name: service
            image: {{ include "upreel.image" . }}
            # KubeRay does not restart a head's containers, and the service can start before Ray is up.
            command: [sh, -c, 'trap "kill \$pid; wait; exit" TERM; while :; do upreel serve "$@" & pid=$!; wait; sleep 2; done', sh]
            args:
              - --host=0.0.0.0
              - --port={{ int .Values.service.port }}
              - --root=/media
              - --state=/state
              - --cluster=auto
              - --device={{ if $workers.gpus }}cuda{{ else }}cpu{{ end }}
              - --min-devices={{ mul $workers.least $devices }}
              - --max-devices={{ mul $workers.most $devices }}
              {{- range .Values.service.arguments }}
              - {{ quote . }}
              {{- end }}
            env:
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: {{ include "upreel.secret" . | quote }}, key: auth_token}}
              - name: UPREEL_TOKEN
                valueFrom: {secretKeyRef: {name: {{ include "upreel.secret" . | quote }}, key: token}}
            ports:
              - {name: upreel, containerPort: {{ int .Values.service.port }}}
            startupProbe: {httpGet: {path: /healthz, port: upreel}, periodSeconds: 5, failureThreshold: 60}
            readinessProbe: {httpGet: {path: /healthz, port: upreel}, periodSeconds: 5}
            livenessProbe: {httpGet: {path: /healthz, port: upreel}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
            resources: {{ toJson .Values.service.resources }}
            volumeMounts:
              - {name: media, mountPath: /media}
              - {name: state, mountPath: /state}
              - {name: ray-logs, mountPath: /tmp/ray}
  workerGroupSpecs:
    - groupName: workers
      replicas: {{ int $workers.least }}
      minReplicas: {{ int $workers.least }}
      maxReplicas: {{ int $workers.most }}
      rayStartParams: {}
      template:
        spec:
          nodeSelector: {{ toJson $workers.nodeSelector }}
          tolerations: {{ toJson $workers.tolerations }}
          {{- include "upreel.pod" . | nindent 10 }}
          containers:
            - name: ray-worker
              image: {{ include "upreel.image" . }}
              {{- if $workers.rdma.resource }}
              securityContext: {capabilities: {add: [IPC_LOCK]}}
              {{- end }}
              resources:
                limits:
                  cpu: {{ $workers.cores | quote }}
                  memory: {{ $workers.memory | quote }}
                  {{- if $workers.gpus }}
                  nvidia.com/gpu: {{ int $workers.gpus }}
                  {{- end }}
                  {{- if $workers.rdma.resource }}
                  {{ $workers.rdma.resource | quote }}: {{ int $workers.rdma.count }}
                  {{- end }}
              volumeMounts:
                - {name: media, mountPath: /media}
