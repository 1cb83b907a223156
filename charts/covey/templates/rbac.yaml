apiVersion: v1
kind: ServiceAccount
metadata:
  name: covey
  annotations: {{ toJson .Values.serviceAccount.annotations }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: covey-control-plane
rules:
  - apiGroups: [covey.grid]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [covey.grid]
    resources: ["*/status"]
    verbs: [update]
  # For ttlSecondsAfterFinished.
  - apiGroups: [covey.grid]
    resources: [satjobs, gridjobs]
    verbs: [delete]
  # Machines join, are drained, and leave.
  - apiGroups: [covey.grid]
    resources: [peers]
    verbs: [create, patch, deletecollection]
  # The default group.
  - apiGroups: [covey.grid]
    resources: [peergroups]
    verbs: [create]
  - apiGroups: [covey.grid]
    resources: [isolationplans]
    verbs: [create, patch, delete]
  # The formulas, files and code that jobs and modules name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: covey-control-plane
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: covey-control-plane}
subjects: [{kind: ServiceAccount, name: covey, namespace: {{ quote .Release.Namespace }}}]
{{- $account := dict "kind" "ServiceAccount" "name" "covey" "namespace" .Release.Namespace }}
{{- $everyone := dict "kind" "Group" "name" "system:authenticated" "apiGroup" "rbac.authorization.k8s.io" }}
{{- range $name, $grant := dict
  "covey-keys" (list .Release.Namespace $account "secrets" (list) (list "get" "create" "patch"))
  "covey-publisher" (list "kube-public" $account "configmaps" (list "covey-hub") (list "create" "patch"))
  "covey-hub" (list "kube-public" $everyone "configmaps" (list "covey-hub") (list "get"))
}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ index $grant 0 | quote }}}
rules:
  - apiGroups: [""]
    resources: [{{ index $grant 2 }}]
    {{- with index $grant 3 }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: {{ index $grant 4 | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: {{ index $grant 0 | quote }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ index $grant 1 | toJson }}]
{{- end }}
