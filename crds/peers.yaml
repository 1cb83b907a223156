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
    - jsonPath: .status.address
      name: Address
      priority: 1
      type: string
    - jsonPath: .status.version
      name: Version
      priority: 1
      type: string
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
            description: Which machine this is, and what it may do.
            properties:
              cordoned:
                default: false
                description: Takes the machine's work away, and gives it no more.
                type: boolean
              key:
                description: The digest of the machine's public key, which is its identity. It cannot be changed.
                maxLength: 71
                pattern: ^blake3:[0-9a-f]{64}$
                type: string
                x-kubernetes-validations:
                - message: the key cannot be changed
                  rule: self == oldSelf
              maxThreads:
                description: 'Uses fewer threads than the machine offers. It never uses more. Unset: all that it offers.'
                format: int32
                maximum: 1024.0
                minimum: 1.0
                nullable: true
                type: integer
            required:
            - key
            type: object
          status:
            description: How the machine stands. The control plane writes it.
            nullable: true
            properties:
              address:
                default: ''
                description: Where other peers dial the machine.
                type: string
              busyThreads:
                default: 0
                description: The threads that jobs have.
                format: int32
                type: integer
              conditions:
                default: []
                description: Ready is true while the machine is connected and not cordoned.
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
              message:
                default: ''
                description: Why the machine is in its state.
                type: string
              segment:
                default: ''
                description: Peers of one segment can all dial each other. It is found by probing, and empty while offline.
                type: string
              state:
                default: Offline
                description: Ready, Cordoned or Offline.
                enum:
                - Ready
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
