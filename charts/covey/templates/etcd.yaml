{{- if not .Values.etcd.external.endpoints }}
{{- $domain := printf "covey-etcd.%s.svc" .Release.Namespace }}
{{- $members := list }}
{{- range until (int .Values.etcd.members) }}
{{- $members = append $members (printf "covey-etcd-%d=https://covey-etcd-%d.%s:2380" . . $domain) }}
{{- end }}
{{- $units := dict "M" 1000000 "G" 1000000000 "T" 1000000000000 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $bytes := mul (regexFind "[0-9]+" .Values.etcd.size | atoi) (regexFind "[A-Za-z]+" .Values.etcd.size | get $units) }}
{{- /* The control plane makes the Secret covey-etcd. One that Helm owns stays in the release, or Helm would delete it. */}}
{{- $secret := lookup "v1" "Secret" .Release.Namespace "covey-etcd" }}
{{- if dig "metadata" "annotations" "meta.helm.sh/release-name" "" $secret }}
apiVersion: v1
kind: Secret
metadata:
  name: covey-etcd
type: kubernetes.io/tls
data: {{ toJson $secret.data }}
---
{{- end }}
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
          command:
            {{- if and (gt (len $members) 1) (not .Values.etcd.image) }}
            - covey
            - etcd-member
            - --data-dir=/var/lib/etcd/data
            - --founded=/etc/covey/etcd/founded
            - --peer-url=https://$(POD).{{ $domain }}:2380
            {{- include "covey.etcdEndpoints" . | nindent 12 }}
            {{- include "covey.etcdFiles" . | nindent 12 }}
            - --
            {{- end }}
            - etcd
          args:
            - --name=$(POD)
            - --data-dir=/var/lib/etcd/data
            - --logger=zap
            - --enable-grpc-gateway=false
            # etcd keeps its log in memory until a snapshot, which by default comes only after 100,000 writes.
            - --snapshot-count=500
            - --max-wals=3
            # The volume also holds the log, and a second copy while the member is defragmented or catches up.
            - --quota-backend-bytes={{ min (div $bytes 4) 8589934592 }}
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
            # It keeps these entries beyond a snapshot too. A release that lacks the setting ignores a variable.
            - {name: ETCD_EXPERIMENTAL_SNAPSHOT_CATCHUP_ENTRIES, value: "500"}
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
