{{- define "upreel.secret" -}}
{{ .Values.existingSecret | default .Release.Name }}
{{- end }}

{{- define "upreel.image" -}}
{{ required "set image to the one built from deploy/Dockerfile" .Values.image | quote }}
{{- end }}

{{/* What the head's pod and the workers' share. Its volumes come last, so that the head can add its own. */}}
{{- define "upreel.pod" -}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
volumes:
  - name: media
    persistentVolumeClaim: {claimName: {{ .Values.media.existingClaim | default (print .Release.Name "-media") | quote }}}
{{- end }}
