{{- if .Values.monitoring.grafanaDashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: covey-grafana
  labels: {grafana_dashboard: "1"}
data:
  covey.json: {{ .Files.Get "grafana.json" | toJson }}
{{- end }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: covey
spec:
  selector:
    matchLabels: {{- include "covey.selector" "control-plane" | nindent 6 }}
  podMetricsEndpoints: [{port: metrics}]
{{- end }}
