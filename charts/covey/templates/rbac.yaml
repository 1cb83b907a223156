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
  # For ttlSecondsAfterFinished, and for a Drain or a Resume that no longer holds.
  - apiGroups: [covey.grid]
    resources: [satjobs, gridjobs, peeroperations]
    verbs: [delete]
  # Machines join, are drained, and leave.
  - apiGroups: [covey.grid]
    resources: [peers]
    verbs: [create, patch, deletecollection]
  # The default group, and the accounts.
  - apiGroups: [covey.grid]
    resources: [peergroups, usages]
    verbs: [create]
  - apiGroups: [covey.grid]
    resources: [isolationplans]
    verbs: [create, patch, delete]
  # The formulas, files and code that jobs and modules name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  # Every namespace is told where the hub is.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [covey-hub]
    verbs: [create, patch]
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: covey-keys
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: covey-keys
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: covey-keys}
subjects: [{kind: ServiceAccount, name: covey, namespace: {{ quote .Release.Namespace }}}]
