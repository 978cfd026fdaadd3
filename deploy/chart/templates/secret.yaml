{{- if not .Values.existingSecret }}
{{- /* An upgrade keeps the tokens. */}}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace .Release.Name).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
data:
  token: {{ $kept.token | default (randAlphaNum 48 | b64enc) }}
  auth_token: {{ $kept.auth_token | default (randAlphaNum 48 | b64enc) }}
{{- end }}
