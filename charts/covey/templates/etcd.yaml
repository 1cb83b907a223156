{{- if not .Values.etcd.external.endpoints }}
{{- $domain := printf "covey-etcd.%s.svc" .Release.Namespace }}
{{- $members := list }}
{{- $names := list }}
{{- range until (int .Values.etcd.members) }}
{{- $members = append $members (printf "covey-etcd-%d=https://covey-etcd-%d.%s:2380" . . $domain) }}
{{- end }}
{{- range until 3 }}
{{- $names = append $names (printf "covey-etcd-%d.%s" . $domain) }}
{{- end }}
{{- /* One certificate serves the members and their client. The authority's key is kept nowhere. */}}
{{- $keys := dig "data" dict (lookup "v1" "Secret" .Release.Namespace "covey-etcd") }}
{{- if not $keys }}
{{- $authority := genCA "covey-etcd-ca" 36500 }}
{{- $leaf := genSignedCert "covey-etcd" nil $names 36500 $authority }}
{{- $keys = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: covey-etcd
type: kubernetes.io/tls
data: {{ toJson $keys }}
---
apiVersion: v1
kind: Service
metadata:
  name: covey-etcd
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector: {{- include "covey.selector" "etcd" | nindent 4 }}
  ports:
    - {name: client, port: 2379}
    - {name: peer, port: 2380}
---
{{ include "covey.budget" "etcd" }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: covey-etcd
  labels: {{- include "covey.selector" "etcd" | nindent 4 }}
spec:
  replicas: {{ .Values.etcd.members }}
  serviceName: covey-etcd
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "covey.selector" "etcd" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "covey.selector" "etcd" | nindent 8 }}
    spec:
      {{- include "covey.pod" . | nindent 6 }}
      {{- include "covey.spread" "etcd" | nindent 6 }}
      automountServiceAccountToken: false
      nodeSelector: {{ toJson .Values.controlPlane.nodeSelector }}
      tolerations: {{ toJson .Values.controlPlane.tolerations }}
      containers:
        - name: etcd
          image: {{ .Values.etcd.image | default (include "covey.image" .) | quote }}
          {{- include "covey.container" . | nindent 10 }}
          command: [etcd]
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/data
            - --logger=zap
            - --enable-grpc-gateway=false
            - --initial-cluster={{ join "," $members }}
            - --listen-client-urls=https://0.0.0.0:2379
            - --advertise-client-urls=https://$(POD).{{ $domain }}:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --initial-advertise-peer-urls=https://$(POD).{{ $domain }}:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            {{- range list "" "peer-" }}
            - --{{ . }}client-cert-auth
            - --{{ . }}trusted-ca-file=/etc/covey/etcd/ca.crt
            - --{{ . }}cert-file=/etc/covey/etcd/tls.crt
            - --{{ . }}key-file=/etc/covey/etcd/tls.key
            {{- end }}
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: client, containerPort: 2379}
            - {name: peer, containerPort: 2380}
            - {name: metrics, containerPort: 2381}
          readinessProbe: {httpGet: {path: /health, port: metrics}, periodSeconds: 3, timeoutSeconds: 3}
          # Health needs a quorum, whose loss a restart does not mend.
          livenessProbe: {tcpSocket: {port: metrics}, initialDelaySeconds: 120, failureThreshold: 12}
          resources: {{ toJson .Values.etcd.resources }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/etcd}
            - {name: keys, mountPath: /etc/covey/etcd, readOnly: true}
      volumes:
        - {name: keys, secret: {secretName: covey-etcd, defaultMode: 288}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .Values.etcd.size }}}}
        {{- with .Values.etcd.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- end }}
