# Five philosophers share five chopsticks. Each takes both of hers in one operation, so they cannot deadlock.
# A chopstick is an object with the two seats beside it, and the number of meals that it has served.
apiVersion: covey.grid/v1
kind: GridJob
metadata: {name: philosophers}
spec:
  files:
    - name: lay
      executable: true
      inline: |
        #!/bin/sh -e
        for seat in 1 2 3 4 5; do
          covey space out chopstick "$seat" $((seat % 5 + 1)) 0
          covey space eval philosopher "$seat"
        done
    - name: dine
      executable: true
      inline: |
        #!/bin/sh -e
        eaten=$(cat "$COVEY_CHECKPOINT/meals" 2>/dev/null || echo 0)
        for meal in $(seq $((eaten + 1)) "$MEALS"); do
          covey space in --min 2 --where "#2 == $1 or #3 == $1" chopstick '?' '?' '?' > held
          sleep 0.1
          while read -r _ left right served; do covey space out chopstick "$left" "$right" $((served + 1)); done < held
          echo "$meal" > "$COVEY_CHECKPOINT/meals"
          covey checkpoint
        done
  steps:
    - {name: table, command: [./lay], space: true}
    - {name: philosopher, command: [./dine], env: {MEALS: "4"}, spawned: true, needs: {cores: 0}}
