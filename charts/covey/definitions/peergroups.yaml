# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: peergroups.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: PeerGroup
    plural: peergroups
    singular: peergroup
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.peers
      name: Peers
      type: integer
    - jsonPath: .status.connectedPeers
      name: Connected
      type: integer
    - jsonPath: .status.segments
      name: Segments
      type: integer
    - jsonPath: .status.topologyType
      name: Topology
      type: string
    - jsonPath: .status.conditions[0].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[0].message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: Peers chosen by their labels. A job's tasks, lemmas and formula stay inside its group.
        properties:
          spec:
            description: Which peers are in the group, and who may use them.
            properties:
              dispatchers:
                description: |-
                  Lets some peers of each large segment carry the others' sessions to the hub. {} takes the defaults. Unset: each
                  peer keeps a connection of its own.
                nullable: true
                properties:
                  abovePeers:
                    description: 'A segment gets dispatchers once it has more of the group''s peers than this. Unset: 50.'
                    format: int32
                    maximum: 1000000.0
                    minimum: 2.0
                    nullable: true
                    type: integer
                  monitorGroupSize:
                    description: 'The most work groups that share their monitors. A segment with more gets monitors. Unset: 16.'
                    format: int32
                    maximum: 64.0
                    minimum: 2.0
                    nullable: true
                    type: integer
                  replicas:
                    description: 'How many dispatchers each work group has, and how many monitors each group of those. Unset: 2.'
                    format: int32
                    maximum: 3.0
                    minimum: 2.0
                    nullable: true
                    type: integer
                  workGroupSize:
                    description: 'The most peers that share their dispatchers. Unset: 256.'
                    format: int32
                    maximum: 512.0
                    minimum: 8.0
                    nullable: true
                    type: integer
                type: object
              halfLifeSeconds:
                description: 'Past use counts half after this long, when cores are shared out. Unset: a day.'
                format: int64
                maximum: 2147483647.0
                minimum: 10.0
                nullable: true
                type: integer
              licences:
                additionalProperties:
                  format: uint16
                  maximum: 65535.0
                  minimum: 0.0
                  type: integer
                default: {}
                description: |-
                  How many licences of each name the group's tasks may hold at once, such as matlab: 4. A step asks for them in
                  needs.licences.
                type: object
              matchmaking:
                description: 'Who finds the peers for a GridJob''s tasks: Hub, or Peers, which search a CAN among themselves. Unset: Hub.'
                enum:
                - Hub
                - Peers
                - null
                nullable: true
                type: string
              namespaces:
                description: 'The namespaces whose jobs may run here. Unset: all. An empty list: none.'
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                nullable: true
                type: array
              owners:
                description: The namespaces that own these peers. They come first on them, in whichever group their jobs run.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 100
                type: array
              reclaimAfterSeconds:
                description: 'How long an owner''s job waits for the tasks of others on these peers, before they are evicted. Unset: 600.'
                format: int64
                maximum: 2147483647.0
                minimum: 0.0
                nullable: true
                type: integer
              selector:
                description: Chooses Peers by their labels. {} chooses all. A peer can be in several groups.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements. The requirements are ANDed.
                    items:
                      description: A label selector requirement is a selector that contains values, a key, and an operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: operator represents a key's relationship to a set of values. Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: values is an array of string values. If the operator is In or NotIn, the values array must be non-empty. If the operator is Exists or DoesNotExist, the values array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels map is equivalent to an element of matchExpressions, whose key field is "key", the operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
              shares:
                additionalProperties:
                  properties:
                    maxCores:
                      description: 'The most cores that the namespace''s jobs in this group have at once, even if others are idle. Unset: no cap.'
                      format: int32
                      maximum: 2147483647.0
                      minimum: 0.0
                      nullable: true
                      type: integer
                    weight:
                      description: 'Namespaces that compete get cores in proportion to their weights. Unset: 1.'
                      format: int32
                      maximum: 1000000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                  type: object
                description: Weights and caps, by namespace. One that is not listed has the weight 1, and no cap.
                type: object
              topology:
                description: 'The name of a Topology. It can be changed while jobs run. Unset: a SegmentAware one.'
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
            required:
            - selector
            type: object
          status:
            description: The group's current state. The control plane writes it.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready is true while the spec is in effect and a peer is connected.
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
              connectedPeers:
                default: 0
                description: The chosen Peers that are connected.
                format: int32
                type: integer
              peers:
                default: 0
                description: The Peers that the selector chooses.
                format: int32
                type: integer
              segments:
                default: 0
                description: The network segments that the connected peers are in. Peers of one segment can all dial each other.
                format: int32
                type: integer
              surveyKey:
                default: ''
                description: Lets whoever can read this group ask the hub for its links, as `covey dashboard` does.
                type: string
              topologyType:
                default: ''
                description: The type of the topology in use.
                type: string
            type: object
        required:
        - spec
        title: PeerGroup
        type: object
    served: true
    storage: true
    subresources:
      status: {}
