{{- $s3 := .Values.blobs.s3 }}
{{- $isShared := or $s3.url (eq .Values.blobs.accessMode "ReadWriteMany") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: covey-control-plane
  labels: {{- include "covey.selector" "control-plane" | nindent 4 }}
spec:
  replicas: {{ .Values.controlPlane.replicas }}
  strategy:
    type: RollingUpdate
    # A volume of one node must be let go of first.
    rollingUpdate: {maxSurge: {{ if $isShared }}1, maxUnavailable: 0{{ else }}0, maxUnavailable: 1{{ end }}}
  selector:
    matchLabels: {{- include "covey.selector" "control-plane" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "covey.selector" "control-plane" | nindent 8 }}
      annotations: {{ merge dict .Values.controlPlane.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "7448") | toJson }}
    spec:
      {{- include "covey.pod" . | nindent 6 }}
      {{- include "covey.spread" "control-plane" | nindent 6 }}
      serviceAccountName: covey
      nodeSelector: {{ toJson .Values.controlPlane.nodeSelector }}
      tolerations: {{ toJson .Values.controlPlane.tolerations }}
      containers:
        - name: control-plane
          image: {{ include "covey.image" . | quote }}
          {{- include "covey.container" . | nindent 10 }}
          args:
            - control-plane
            - --patient
            - --namespace={{ .Release.Namespace }}
            - --listen=:7447
            - --metrics=:7448
            {{- range .Values.hub.advertise | default (list (printf "$(NODE_IP):%v" .Values.hub.service.nodePort)) }}
            - {{ print "--advertise=" . | quote }}
            {{- end }}
            {{- range .Values.controlPlane.forbidImports }}
            - {{ print "--forbid-import=" . | quote }}
            {{- end }}
            {{- range .Values.controlPlane.allowRegistries }}
            - {{ print "--allow-registry=" . | quote }}
            {{- end }}
            {{- range .Values.controlPlane.allowHosts }}
            - {{ print "--allow-host=" . | quote }}
            {{- end }}
            - --keep-blobs={{ .Values.controlPlane.keepBlobs }}
            {{- with .Values.controlPlane.proofQuota }}
            - --proof-quota={{ . }}
            {{- end }}
            - --blobs=/var/lib/covey/blobs
            {{- with $s3.url }}
            - {{ print "--s3=" . | quote }}
            {{- end }}
            {{- include "covey.etcdEndpoints" . | nindent 12 }}
            {{- if .Values.etcd.external.secret }}
            {{- include "covey.etcdFiles" . | nindent 12 }}
            {{- else }}
            - --etcd-secret=covey-etcd
            {{- end }}
            {{- if .Values.nodelets.enabled }}
            - --pod-token=covey-hub.{{ .Release.Namespace }}.svc:{{ .Values.hub.service.port }}
            {{- end }}
          env:
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- include "covey.env" . | nindent 12 }}
            {{- if $s3.url }}
            - {name: AWS_REGION, value: {{ quote $s3.region }}}
            {{- with $s3.endpoint }}
            - {name: AWS_ENDPOINT, value: {{ quote . }}}
            - {name: AWS_ALLOW_HTTP, value: {{ hasPrefix "http:" . | quote }}}
            {{- end }}
            {{- end }}
          {{- with $s3.secret }}
          envFrom: [{secretRef: {name: {{ quote . }}}}]
          {{- end }}
          ports:
            - {name: hub, containerPort: 7447}
            - {name: metrics, containerPort: 7448}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, periodSeconds: 2, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 10, failureThreshold: 6}
          resources: {{ toJson .Values.controlPlane.resources }}
          volumeMounts:
            - {name: blobs, mountPath: /var/lib/covey}
            {{- if .Values.etcd.external.secret }}
            - {name: etcd, mountPath: /etc/covey/etcd, readOnly: true}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: blobs
          {{- if $s3.url }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ .Values.blobs.existingClaim | default "covey-blobs" | quote }}}
          {{- end }}
        {{- with .Values.etcd.external.secret }}
        - {name: etcd, secret: {secretName: {{ quote . }}, defaultMode: 288}}
        {{- end }}
        - {name: tmp, emptyDir: {}}
---
{{ include "covey.budget" "control-plane" }}
---
apiVersion: v1
kind: Service
metadata:
  name: covey-hub
  annotations: {{ toJson .Values.hub.service.annotations }}
spec:
  type: {{ .Values.hub.service.type }}
  selector: {{- include "covey.selector" "control-plane" | nindent 4 }}
  ports:
    - name: hub
      port: {{ .Values.hub.service.port }}
      targetPort: hub
      {{- if eq .Values.hub.service.type "NodePort" }}
      nodePort: {{ .Values.hub.service.nodePort }}
      {{- end }}
{{- if not (or $s3.url .Values.blobs.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: covey-blobs
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [{{ .Values.blobs.accessMode }}]
  resources: {requests: {storage: {{ .Values.blobs.size }}}}
  {{- with .Values.blobs.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
