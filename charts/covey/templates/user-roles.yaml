# `covey up` installs this file too, so it has no templating. Each role reads the ConfigMap that says where the hub is.
# Reads jobs with their results. Bound across the cluster, it also sees peers, groups and plans.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: covey-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [covey-hub], verbs: [get]}
  - apiGroups: [covey.grid]
    resources: [satjobs, gridjobs, modules, isolationconstraints, peers, peergroups, topologies, aggregations, isolationplans, usages]
    verbs: [get, list, watch]
---
# Also runs jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: covey-submitter
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [covey-hub], verbs: [get]}
  - apiGroups: [covey.grid]
    resources: [satjobs, gridjobs, modules, isolationconstraints, peers, peergroups, topologies, aggregations, isolationplans, usages]
    verbs: [get, list, watch]
  - apiGroups: [covey.grid]
    resources: [satjobs, gridjobs]
    verbs: [create, update, patch, delete, deletecollection]
---
# Deploys modules, which run on every peer of a group, and keeps them apart.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: covey-provider
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [covey-hub], verbs: [get]}
  - apiGroups: [covey.grid]
    resources: [satjobs, gridjobs, modules, isolationconstraints, peers, peergroups, topologies, aggregations, isolationplans, usages]
    verbs: [get, list, watch]
  - apiGroups: [covey.grid]
    resources: [modules, isolationconstraints]
    verbs: [create, update, patch, delete, deletecollection]
---
# Manages machines and groups. It needs a ClusterRoleBinding, and reads nobody's jobs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: covey-operator
  labels:
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [covey-hub], verbs: [get]}
  - apiGroups: [covey.grid]
    resources: [peers, peergroups, topologies, aggregations, peeroperations]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [covey.grid]
    resources: [isolationplans]
    verbs: [get, list, watch, delete]
  - {apiGroups: [covey.grid], resources: [usages], verbs: [get, list, watch]}
---
# Manages join tokens. Bind it only with a RoleBinding in the control plane's namespace, whose Secrets it opens.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: covey-tokens
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [covey-hub], verbs: [get]}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, list, delete]
