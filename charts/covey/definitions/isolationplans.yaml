# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: isolationplans.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: IsolationPlan
    plural: isolationplans
    singular: isolationplan
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.counts.machines
      name: Machines
      type: integer
    - jsonPath: .spec.counts.sandboxes
      name: Sandboxes
      type: integer
    - jsonPath: .spec.counts.cgroups
      name: Cgroups
      type: integer
    - jsonPath: .spec.minimal
      name: Minimal
      type: boolean
    - jsonPath: .spec.moves
      name: Moves
      type: integer
    - jsonPath: .status.peers
      name: Peers
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: Modules and jobs placed in nested environments, for all peers that have the same ones. Deleting it has them planned afresh.
        properties:
          spec:
            description: Where everything goes. The control plane writes it.
            properties:
              counts:
                description: The environments that the plan uses. The peer itself counts as a machine.
                properties:
                  cgroups:
                    description: Cgroups, in all sandboxes.
                    format: int32
                    type: integer
                  machines:
                    description: Machines.
                    format: int32
                    type: integer
                  sandboxes:
                    description: Sandboxes, in all machines.
                    format: int32
                    type: integer
                required:
                - cgroups
                - machines
                - sandboxes
                type: object
              lowerBound:
                description: No plan can have fewer environments than this, comparing machines first, then sandboxes, then cgroups.
                properties:
                  cgroups:
                    description: Cgroups, in all sandboxes.
                    format: int32
                    type: integer
                  machines:
                    description: Machines.
                    format: int32
                    type: integer
                  sandboxes:
                    description: Sandboxes, in all machines.
                    format: int32
                    type: integer
                required:
                - cgroups
                - machines
                - sandboxes
                type: object
              minimal:
                description: Whether it is proven that no plan has fewer environments.
                type: boolean
              moves:
                description: How many modules and jobs are in another place than in the previous plan.
                format: int32
                type: integer
              placements:
                description: Where each module and each job runs.
                items:
                  properties:
                    location:
                      description: 'Three numbers: the machine, the sandbox in that machine, and the cgroup in that sandbox. Machine 0 is the peer itself.'
                      items:
                        format: int32
                        type: integer
                      maxItems: 3
                      minItems: 3
                      type: array
                    name:
                      description: The name of the module or the job.
                      type: string
                    namespace:
                      description: The namespace of the module or the job.
                      type: string
                    uid:
                      description: The UID of the module or the job.
                      type: string
                  required:
                  - location
                  - name
                  - namespace
                  - uid
                  type: object
                type: array
            required:
            - counts
            - lowerBound
            - minimal
            - moves
            - placements
            type: object
            x-kubernetes-validations:
            - message: a plan is minimal exactly if it meets its bound
              rule: self.minimal == (self.counts.machines == self.lowerBound.machines && self.counts.sandboxes == self.lowerBound.sandboxes && self.counts.cgroups == self.lowerBound.cgroups)
          status:
            description: The plan's current state. The control plane writes it.
            nullable: true
            properties:
              conditions:
                default: []
                description: Enacted is true while all connected peers that were given it follow it.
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
                description: The connected peers that follow the plan.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: IsolationPlan
        type: object
    served: true
    storage: true
    subresources:
      status: {}
