{{- with .Values.nodelets }}
{{- if .enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: covey-nodelet
  labels: {{- include "covey.selector" "nodelet" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "covey.selector" "nodelet" | nindent 6 }}
  updateStrategy: {rollingUpdate: {maxUnavailable: 25%}}
  template:
    metadata:
      labels: {{- include "covey.selector" "nodelet" | nindent 8 }}
    spec:
      {{- include "covey.pod" $ | nindent 6 }}
      automountServiceAccountToken: false
      # For its tasks' checkpoints, and then for leaving the grid.
      terminationGracePeriodSeconds: 60
      nodeSelector: {{ toJson .nodeSelector }}
      tolerations: {{ toJson .tolerations }}
      {{- with .priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: nodelet
          image: {{ .image | default (include "covey.image" $) | quote }}
          {{- include "covey.container" $ | nindent 10 }}
          command: [covey]
          args:
            - join
            - --dedicated
            - --ephemeral
            - --name=$(NODE)
            - --dir=/var/lib/covey/nodelet
            {{- with .threads }}
            - --threads={{ . }}
            {{- end }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # The control plane makes this Secret.
            - {name: COVEY_TOKEN, valueFrom: {secretKeyRef: {name: covey-nodelet-token, key: token}}}
            {{- include "covey.env" $ | nindent 12 }}
          readinessProbe:
            exec: {command: [sh, -c, "covey status --dir /var/lib/covey/nodelet | grep -q ', connected'"]}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .resources }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/covey}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
{{- end }}
{{- end }}
