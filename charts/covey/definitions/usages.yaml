# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: usages.covey.grid
spec:
  group: covey.grid
  names:
    kind: Usage
    plural: usages
    singular: usage
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.coreHours
      name: Core-hours
      type: string
    - jsonPath: .status.gpuHours
      name: GPU-hours
      type: string
    - jsonPath: .status.lostCoreHours
      name: Lost
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: What a namespace, or the whole grid, has used in the last 30 days. `covey usage` tells more.
        properties:
          spec:
            description: |-
              It has no settings. The control plane creates one named namespace in each namespace that has used the grid, and one
              named all in its own.
            type: object
          status:
            description: The sums of the last 30 days. The control plane writes them about once a minute.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready is false if the hub has lost a part of the accounts.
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
              coreHours:
                default: 0.0
                description: The running time of all attempts, times their cores.
                format: double
                type: number
              gpuHours:
                default: 0.0
                description: The same for their GPUs.
                format: double
                type: number
              key:
                default: ''
                description: Lets whoever can read this resource ask the hub for the details, as `covey usage` does. It changes every hour.
                type: string
              lostCoreHours:
                default: 0.0
                description: The part of coreHours that evictions have undone.
                format: double
                type: number
              users:
                additionalProperties:
                  format: double
                  type: number
                default: {}
                description: The core-hours of each of the 100 heaviest users.
                type: object
            type: object
        required:
        - spec
        title: Usage
        type: object
    served: true
    storage: true
    subresources:
      status: {}
