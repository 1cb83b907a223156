# sdk/examples/queens.rs as a module. `covey module upload queens FILE` gives it its code.
apiVersion: covey.grid/v1
kind: Module
metadata: {name: queens}
spec: {application: true}
---
apiVersion: covey.grid/v1
kind: GridJob
metadata: {name: queens}
spec:
  steps:
    - {module: queens, args: ["14"]}
