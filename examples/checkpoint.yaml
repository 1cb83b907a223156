# Counts to 20, and goes on from its last checkpoint on whichever peer it runs.
apiVersion: covey.grid/v1
kind: GridJob
metadata: {name: checkpoint}
spec:
  files:
    - name: count
      executable: true
      inline: |
        #!/bin/sh
        state="$COVEY_CHECKPOINT/done"
        start=$(cat "$state" 2>/dev/null || echo 0)
        for next in $(seq $((start + 1)) 20); do
          sleep 0.2
          echo "$next" > "$state"
          covey checkpoint
        done
        echo "counted from $start to $(cat "$state")"
  steps:
    - {command: [./count], checkpoint: true}
