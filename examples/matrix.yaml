# Seven additions and subtractions of matrices, after the benchmark of Pissadakis's mCluster.
# The order of work follows from the inputs and outputs alone, though c is written twice.
apiVersion: covey.grid/v1
kind: GridJob
metadata: {name: matrix}
spec:
  files:
    - {name: a, inline: "1 2\n3 4\n"}
    - {name: b, inline: "10 20\n30 40\n"}
    - name: combine
      executable: true
      inline: |
        #!/bin/sh
        paste -d ' ' "$1" "$3" | awk -v sign="${2}1" '{
          for (i = 1; i <= NF / 2; i++) printf "%d%s", $i + sign * $(i + NF / 2), (i < NF / 2 ? " " : "\n")
        }'
  steps:
    - {command: [./combine, a, +, b], inputs: [a, b], stdout: c}
    - {command: [./combine, c, "-", a], inputs: [c, a], stdout: d}
    - {command: [./combine, c, +, b], inputs: [c, b], stdout: e}
    - {command: [./combine, d, +, e], inputs: [d, e], stdout: c}
    - {command: [./combine, e, "-", a], inputs: [e, a], stdout: f}
    - {command: [./combine, c, "-", d], inputs: [c, d], stdout: g}
    - {command: [./combine, g, "-", f], inputs: [g, f]}
