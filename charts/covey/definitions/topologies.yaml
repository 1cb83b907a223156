# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: topologies.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: Topology
    plural: topologies
    singular: topology
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.type
      name: Type
      type: string
    - jsonPath: .status.groups
      name: Groups
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Which peers are neighbours, in the groups that name it. Neighbours steal tasks from each other and exchange lemmas.
        properties:
          spec:
            description: The topology's shape.
            properties:
              parts:
                description: The shapes of a Composite. A peer sees its neighbours in all of them.
                items:
                  properties:
                    type:
                      description: Any type but Composite.
                      enum:
                      - Complete
                      - Blind
                      - Ring
                      - Tree
                      - Random
                      - Chord
                      - CAN
                      - SegmentAware
                      - Composite
                      type: string
                    viewSize:
                      description: As spec.viewSize, for this part.
                      format: int32
                      maximum: 32.0
                      minimum: 3.0
                      nullable: true
                      type: integer
                  required:
                  - type
                  type: object
                  x-kubernetes-validations:
                  - message: list its parts here instead
                    rule: self.type != 'Composite'
                  - message: only Tree and Random have a viewSize
                    rule: '!has(self.viewSize) || self.type in [''Tree'', ''Random'']'
                maxItems: 8
                minItems: 1
                nullable: true
                type: array
              type:
                description: Complete, Blind, Ring, Tree, Random, Chord, CAN, SegmentAware, or Composite for several at once.
                enum:
                - Complete
                - Blind
                - Ring
                - Tree
                - Random
                - Chord
                - CAN
                - SegmentAware
                - Composite
                type: string
              viewSize:
                description: 'The most neighbours of a peer in a Tree or a Random graph. Unset: 3 and 8.'
                format: int32
                maximum: 32.0
                minimum: 3.0
                nullable: true
                type: integer
            required:
            - type
            type: object
            x-kubernetes-validations:
            - message: the type Composite and parts go together
              rule: (self.type == 'Composite') == has(self.parts)
            - message: only Tree and Random have a viewSize
              rule: '!has(self.viewSize) || self.type in [''Tree'', ''Random'']'
          status:
            description: The topology's current state. The control plane writes it.
            nullable: true
            properties:
              conditions:
                default: []
                description: InUse is true while any PeerGroup names this topology.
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
              groups:
                default: 0
                description: How many PeerGroups name this topology.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Topology
        type: object
    served: true
    storage: true
    subresources:
      status: {}
