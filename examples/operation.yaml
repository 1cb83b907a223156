# Every peer's state and latest log. Read them with `kubectl get peeroperation diagnostics -o yaml`.
apiVersion: covey.grid/v1
kind: PeerOperation
metadata: {name: diagnostics}
spec:
  selector: {}
  action: CollectDiagnostics
  deadlineSeconds: 3600
