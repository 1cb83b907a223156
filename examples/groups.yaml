# Machines join this group with: kubectl label peer NAME site=office
apiVersion: covey.grid/v1
kind: PeerGroup
metadata: {name: office}
spec:
  selector: {matchLabels: {site: office}}
  topology: ring
  namespaces: [default]
---
apiVersion: covey.grid/v1
kind: Topology
metadata: {name: ring}
spec: {type: Ring}
---
apiVersion: covey.grid/v1
kind: Aggregation
metadata: {name: office-load}
spec: {peerGroup: office, sensor: load, function: Mean}
