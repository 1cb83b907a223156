# Three modules that only wait, and what keeps them apart. `covey isolation plan` reads this too.
apiVersion: covey.grid/v1
kind: Module
metadata: {name: cache, labels: {trust: high}}
spec:
  code:
    - inline: |
        #!/bin/sh
        exec sleep infinity
  limits: {memory: 64Mi}
  apartFrom:
    - {selector: {}, level: Cgroup}
---
apiVersion: covey.grid/v1
kind: Module
metadata: {name: ledger, labels: {trust: high}}
spec:
  code:
    - inline: |
        #!/bin/sh
        exec sleep infinity
---
apiVersion: covey.grid/v1
kind: Module
metadata: {name: plugin, labels: {trust: low}}
spec:
  code:
    - inline: |
        #!/bin/sh
        exec sleep infinity
---
apiVersion: covey.grid/v1
kind: IsolationConstraint
metadata: {name: distrust}
spec:
  first: {matchLabels: {trust: high}}
  second: {matchLabels: {trust: low}}
  level: Sandbox
