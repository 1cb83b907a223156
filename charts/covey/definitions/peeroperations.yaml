# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: peeroperations.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: PeerOperation
    plural: peeroperations
    singular: peeroperation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.action
      name: Action
      type: string
    - jsonPath: .status.peers
      name: Peers
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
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
        description: One action that each chosen peer carries out once. An offline peer does so when it returns.
        properties:
          spec:
            description: What to do, and where. It cannot be changed.
            properties:
              action:
                description: Drain, Resume, SetLogLevel, ClearCache, CollectDiagnostics or RunModule.
                enum:
                - Drain
                - Resume
                - SetLogLevel
                - ClearCache
                - CollectDiagnostics
                - RunModule
                type: string
              deadlineSeconds:
                default: 86400
                description: A peer that has given no result this long after the operation's creation counts as failed.
                format: int64
                maximum: 2147483647.0
                minimum: 1.0
                type: integer
              graceSeconds:
                description: 'For Drain: running tasks may finish until this long after the operation''s creation. Unset: they are evicted at once.'
                format: int64
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              logLevel:
                description: 'For SetLogLevel: error, warn, info, debug or trace.'
                nullable: true
                pattern: ^(error|warn|info|debug|trace)$
                type: string
              module:
                description: 'For RunModule: the Module whose program runs once.'
                nullable: true
                properties:
                  args:
                    default: []
                    description: The program's arguments, in place of the module's own. No shell reads them.
                    items:
                      maxLength: 512
                      type: string
                    maxItems: 32
                    type: array
                  name:
                    description: The module's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: The module's namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - name
                - namespace
                type: object
              names:
                description: Narrows the choice to these Peers. A name that is not among the chosen counts as a failure.
                items:
                  maxLength: 253
                  type: string
                maxItems: 5000
                nullable: true
                type: array
              selector:
                description: Chooses among the Peers that exist when the operation is created. {} chooses all.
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
            required:
            - action
            - selector
            type: object
            x-kubernetes-validations:
            - message: 'an operation cannot be changed: create another'
              rule: self == oldSelf
            - message: set logLevel for the action SetLogLevel, and for no other
              rule: (self.action == 'SetLogLevel') == has(self.logLevel)
            - message: graceSeconds is for the action Drain, and must be below deadlineSeconds
              rule: '!has(self.graceSeconds) || self.action == ''Drain'' && self.graceSeconds < self.deadlineSeconds'
            - message: set module for the action RunModule, and for no other
              rule: (self.action == 'RunModule') == has(self.module)
          status:
            description: The operation's current state. The control plane writes it.
            nullable: true
            properties:
              completionTime:
                description: When the last peer had its result.
                format: date-time
                nullable: true
                type: string
              conditions:
                default: []
                description: Complete is true once it has succeeded on every peer. Failed appears if it ends otherwise.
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
              failed:
                default: 0
                description: The peers on which the operation failed or expired.
                format: int32
                type: integer
              peers:
                default: 0
                description: The chosen peers.
                format: int32
                type: integer
              results:
                default: []
                description: The result of each chosen peer.
                items:
                  properties:
                    key:
                      default: ''
                      description: The Peer's key, so that another machine of the same name is not taken for it.
                      type: string
                    output:
                      default: ''
                      description: What the peer answered, or why it has not.
                      type: string
                    peer:
                      default: ''
                      description: The Peer's name.
                      type: string
                    state:
                      default: Pending
                      description: Pending, Draining, Succeeded, Failed or Expired.
                      enum:
                      - Pending
                      - Draining
                      - Succeeded
                      - Failed
                      - Expired
                      type: string
                  type: object
                type: array
              succeeded:
                default: 0
                description: The peers on which the operation succeeded.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: PeerOperation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
