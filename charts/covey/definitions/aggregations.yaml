# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: aggregations.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: Aggregation
    plural: aggregations
    singular: aggregation
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.peerGroup
      name: Group
      type: string
    - jsonPath: .spec.sensor
      name: Sensor
      type: string
    - jsonPath: .spec.function
      name: Function
      type: string
    - jsonPath: .status.value
      name: Value
      type: string
    - jsonPath: .status.peers
      name: Peers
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
        description: One number that sums up a sensor on all the connected peers of a group.
        properties:
          spec:
            description: What to measure, and where.
            properties:
              function:
                description: Sum, Min, Max, Mean, or Count for the number of peers that have the sensor.
                enum:
                - Sum
                - Min
                - Max
                - Mean
                - Count
                type: string
              method:
                default: ID
                description: |-
                  Measurements are combined along a tree of peers. With ID the hub builds that tree from what each peer is
                  capable of. With Competition the peers compete for the places in it.
                enum:
                - ID
                - Competition
                type: string
              peerGroup:
                default: default
                description: The group whose peers measure.
                maxLength: 253
                minLength: 1
                type: string
              periodSeconds:
                default: 5
                description: The least time between two changes of the value. Peers measure every second.
                format: int32
                maximum: 86400.0
                minimum: 1.0
                type: integer
              sensor:
                description: |-
                  What each peer measures: threads, busyThreads, load, memoryTotal, memoryAvailable, or an application's sensor as
                  APPLICATION/NAME, such as sat/conflictsPerSecond.
                maxLength: 128
                pattern: ^[-._/a-zA-Z0-9]+$
                type: string
                x-kubernetes-validations:
                - message: the sensors are threads, busyThreads, load, memoryTotal, memoryAvailable and APPLICATION/NAME
                  rule: self.contains('/') || self in ['threads', 'busyThreads', 'load', 'memoryTotal', 'memoryAvailable']
            required:
            - function
            - sensor
            type: object
          status:
            description: The result. The control plane writes it.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready is true while there is a value.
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
              peers:
                default: 0
                description: The peers whose measurements are in the value.
                format: int32
                type: integer
              value:
                description: The result, to three decimals. Unset while no peer has the sensor.
                format: double
                nullable: true
                type: number
            type: object
        required:
        - spec
        title: Aggregation
        type: object
    served: true
    storage: true
    subresources:
      status: {}
