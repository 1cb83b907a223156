# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: peers.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: Peer
    plural: peers
    singular: peer
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .status.threads
      name: Threads
      type: integer
    - jsonPath: .status.busyThreads
      name: Busy
      type: integer
    - jsonPath: .status.segment
      name: Segment
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.role
      name: Role
      priority: 1
      type: string
    - jsonPath: .status.sandbox
      name: Sandbox
      priority: 1
      type: string
    - jsonPath: .status.address
      name: Address
      priority: 1
      type: string
    - jsonPath: .status.version
      name: Version
      priority: 1
      type: string
    - jsonPath: .status.clockSkewSeconds
      name: Skew
      priority: 1
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A machine that joined the grid with `covey join`. Deleting it shuts the machine out.
        properties:
          spec:
            description: Which machine this is, and what it may do. The limits add to its owner's, and never loosen them.
            properties:
              cordoned:
                default: false
                description: Takes the machine's work away, and gives it no more.
                type: boolean
              finishesTasks:
                description: |-
                  While the machine is cordoned, the tasks that it runs may still finish. A Drain sets this for its graceSeconds,
                  and the control plane clears it when there is none.
                type: boolean
              gatewayPort:
                description: |-
                  The nodelet listens on this port of 127.0.0.1, as an HTTP proxy that leads through the hub to the API server.
                  Whoever uses it still needs credentials of their own.
                format: int32
                maximum: 65535.0
                minimum: 1024.0
                nullable: true
                type: integer
              hours:
                description: When work may run, in the machine's own time, such as "Mon-Fri 19:00-07:00" and "Sat-Sun".
                items:
                  maxLength: 32
                  minLength: 3
                  pattern: ^((Mon|Tue|Wed|Thu|Fri|Sat|Sun)(-(Mon|Tue|Wed|Thu|Fri|Sat|Sun))?($| \b))?(([01]?[0-9]|2[0-3]):[0-5][0-9]-(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00))?$
                  type: string
                maxItems: 32
                nullable: true
                type: array
              key:
                description: The digest of the machine's public key, which is its identity. It cannot be changed.
                maxLength: 71
                pattern: ^blake3:[0-9a-f]{64}$
                type: string
                x-kubernetes-validations:
                - message: the key cannot be changed
                  rule: self == oldSelf
              maxBandwidth:
                description: A cap on the bytes a second, in and out together, such as 2M.
                nullable: true
                pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                type: string
              maxCpuPercent:
                description: A cap on the processor, as a share of all its cores.
                format: int32
                maximum: 100.0
                minimum: 1.0
                nullable: true
                type: integer
              maxDisk:
                description: A cap on disk space, such as 10Gi.
                nullable: true
                pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                type: string
              maxMemory:
                description: A cap on the memory of all work, such as 4Gi.
                nullable: true
                pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                type: string
              maxThreads:
                description: 'Uses fewer threads than the machine offers. It never uses more. Unset: all that it offers.'
                format: int32
                maximum: 1024.0
                minimum: 1.0
                nullable: true
                type: integer
              onlyOnMains:
                default: false
                description: Work does not run on battery.
                type: boolean
              onlyWhenIdle:
                default: false
                description: Work runs only while nobody uses the machine.
                type: boolean
              resources:
                additionalProperties:
                  format: uint16
                  maximum: 65535.0
                  minimum: 0.0
                  type: integer
                default: {}
                description: |-
                  Countable resources of the machine, such as dongle: 2. A task holds some while it runs, and a step asks for them
                  in needs.resources.
                type: object
            required:
            - key
            type: object
          status:
            description: The machine's current state. The control plane writes it.
            nullable: true
            properties:
              address:
                default: ''
                description: Where other peers dial the machine.
                type: string
              busyThreads:
                default: 0
                description: The threads that are given to jobs.
                format: int32
                type: integer
              clockSkewSeconds:
                default: 0
                description: By how many seconds its clock is ahead of the control plane's, or behind if negative. 0 if they agree within 30 s.
                format: int64
                type: integer
              conditions:
                default: []
                description: Ready is true while the state is Ready.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              gpus:
                default: []
                description: The model and the memory of each GPU that its owner lends.
                items:
                  type: string
                type: array
              message:
                default: ''
                description: Why the machine is in its state.
                type: string
              plan:
                default: ''
                description: The IsolationPlan that it follows. Empty while it has nothing to run.
                type: string
              platform:
                default: ''
                description: The operating system and processor, such as linux/amd64.
                type: string
              reason:
                default: ''
                description: |-
                  Why the machine is paused: PausedByOwner, OwnerActive, OnBattery, OutsideHours, LowMemory, NoSignal, BadConfig or
                  NoSandbox.
                type: string
              role:
                default: ''
                description: Dispatcher or Monitor, while it carries other peers' sessions to the hub. Otherwise empty.
                type: string
              sandbox:
                default: ''
                description: |-
                  The sandbox that the machine can give: Full, Landlock for Landlock and seccomp without namespaces, AppContainer
                  on Windows, Seatbelt on macOS, or None. Unsandboxed is none, where the owner lets commands run all the same.
                type: string
              segment:
                default: ''
                description: |-
                  The machine's network segment, whose peers can all dial each other. It is found by probing, and is empty while
                  the machine is offline.
                type: string
              shortcomings:
                default: []
                description: Each limit, signal or level of isolation that does not work there, and why.
                items:
                  type: string
                type: array
              speed:
                default: 0
                description: The measured speed of one thread, in percent of a reference core's.
                format: int32
                type: integer
              state:
                default: Offline
                description: Ready, Paused, Cordoned or Offline.
                enum:
                - Ready
                - Paused
                - Cordoned
                - Offline
                type: string
              threads:
                default: 0
                description: The threads that the machine offered when it last connected.
                format: int32
                type: integer
              version:
                default: ''
                description: The release of Covey that it runs.
                type: string
              virtualMachines:
                default: false
                description: Whether it can run virtual machines.
                type: boolean
            type: object
        required:
        - spec
        title: Peer
        type: object
    selectableFields:
    - jsonPath: .spec.key
    served: true
    storage: true
    subresources:
      status: {}
