{{- with .Values }}
{{- if and (gt (int .controlPlane.replicas) 1) (not .blobs.s3.url) (ne .blobs.accessMode "ReadWriteMany") }}
{{- fail "several replicas need shared blobs: set blobs.s3.url, or blobs.accessMode=ReadWriteMany" }}
{{- end }}
{{- if and (ne .hub.service.type "NodePort") (not .hub.advertise) }}
{{- fail "desktops must be told where to dial: set hub.advertise, as in --set 'hub.advertise={hub.example:7447}'" }}
{{- end }}
{{- if and .etcd.external.endpoints (not .etcd.external.secret) }}
{{- fail "an external etcd needs TLS: set etcd.external.secret to a Secret with ca.crt, tls.crt and tls.key" }}
{{- end }}
{{- end }}
{{- /* A change of these would leave the jobs' state behind. The record outlasts an uninstall, as the data does. */}}
{{- $etcd := ternary "external" (toString .Values.etcd.members) (gt (len .Values.etcd.external.endpoints) 0) }}
{{- $storage := dict "version" "1" "etcd.members" $etcd "blobs.s3.url" .Values.blobs.s3.url "blobs.s3.endpoint" .Values.blobs.s3.endpoint "blobs.existingClaim" .Values.blobs.existingClaim }}
{{- range $name, $was := omit (dig "data" dict (lookup "v1" "ConfigMap" .Release.Namespace "covey-storage")) "version" }}
{{- if ne $was (get $storage $name) }}
{{- fail (printf "%s was %q, and the jobs' data is there: give it that value again, or move the data and delete the ConfigMap covey-storage" $name $was) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: covey-storage
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson $storage }}
