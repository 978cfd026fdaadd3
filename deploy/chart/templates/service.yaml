apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {app.kubernetes.io/instance: {{ .Release.Name | quote }}, app.kubernetes.io/component: service}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: upreel}
