{{/* A cluster has one grid, so no name depends on the release's. */}}
{{- define "covey.selector" -}}
app.kubernetes.io/name: covey
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "covey.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "covey.pod" -}}
enableServiceLinks: false
imagePullSecrets: [{{ range .Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift gives each namespace ids of its own, and refuses any other. */}}
  {{- if not (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
  {{- $id := int (.Values.userId | default 65532) }}
  runAsUser: {{ $id }}
  runAsGroup: {{ $id }}
  fsGroup: {{ $id }}
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "covey.container" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "covey.spread" -}}
affinity:
  podAntiAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        podAffinityTerm:
          topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: {{- include "covey.selector" . | nindent 14 }}
{{- end }}

{{- define "covey.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: covey-{{ . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "covey.selector" . | nindent 6 }}
{{- end }}

{{- define "covey.etcdEndpoints" -}}
{{- $flags := list }}
{{- range .Values.etcd.external.endpoints }}
{{- $flags = append $flags (print "--etcd=" .) }}
{{- else }}
{{- range until (int .Values.etcd.members) }}
{{- $flags = append $flags (printf "--etcd=https://covey-etcd-%d.covey-etcd.%s.svc:2379" . $.Release.Namespace) }}
{{- end }}
{{- end }}
{{- toYaml $flags }}
{{- end }}

{{- define "covey.etcdFiles" -}}
- --etcd-ca=/etc/covey/etcd/ca.crt
- --etcd-cert=/etc/covey/etcd/tls.crt
- --etcd-key=/etc/covey/etcd/tls.key
{{- end }}

{{- define "covey.env" -}}
- {name: COVEY_LOG_FORMAT, value: {{ .Values.monitoring.logFormat }}}
{{- range .Values.extraEnv }}
- {{ toJson . }}
{{- end }}
{{- end }}
