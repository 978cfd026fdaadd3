{{- range $name, $mode := dict "media" "ReadWriteMany" "state" "ReadWriteOnce" }}
{{- $claim := index $.Values $name }}
{{- if not $claim.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ $mode }}]
  {{- with $claim.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ $claim.size | quote }}}}
{{- end }}
{{- end }}
