# A group whose peers find among themselves where each task runs.
apiVersion: covey.grid/v1
kind: Topology
metadata: {name: can}
spec: {type: CAN}
---
apiVersion: covey.grid/v1
kind: PeerGroup
metadata: {name: lab}
spec:
  selector: {}
  topology: can
  matchmaking: Peers
