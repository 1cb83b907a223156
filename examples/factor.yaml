# sdk/examples/factor.rs: a master puts 200 ranges of divisors into a space, and starts four workers.
apiVersion: covey.grid/v1
kind: GridJob
metadata: {name: factor}
spec:
  files:
    - {name: factor, path: ../target/release/examples/factor}
  steps:
    - {name: master, command: [./factor, "999999866000004473", "200", "4"], space: true, needs: {cores: 0}}
    - {name: worker, command: [./factor], spawned: true}
