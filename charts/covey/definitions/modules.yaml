# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modules.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: Module
    plural: modules
    singular: module
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.peerGroup
      name: Group
      type: string
    - jsonPath: .status.peers
      name: Peers
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.restarts
      name: Restarts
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
        description: A program that every peer of a group keeps running, or that GridJobs run. IsolationConstraints choose it by its labels.
        properties:
          spec:
            description: What to run, and what it needs. A change of how it runs restarts it on every peer.
            properties:
              apartFrom:
                default: []
                description: Keeps this module apart from others, as an IsolationConstraint would.
                items:
                  properties:
                    level:
                      description: 'How far they are kept apart from this module: Cgroup, Sandbox or Machine.'
                      enum:
                      - Cgroup
                      - Sandbox
                      - Machine
                      type: string
                    selector:
                      description: Chooses modules and jobs by their labels. {} chooses all.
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
                  - level
                  - selector
                  type: object
                maxItems: 32
                type: array
              application:
                default: false
                description: If true, the module is not kept running. It runs only when a PeerOperation or a step of a GridJob names it. For a step, only spec.code counts.
                type: boolean
              args:
                default: []
                description: The program's arguments. No shell reads them.
                items:
                  maxLength: 4096
                  type: string
                maxItems: 256
                type: array
              code:
                default: []
                description: The program, for each platform. `covey module upload` adds an entry.
                items:
                  properties:
                    blob:
                      description: The digest of a file that `covey module upload` uploaded to this namespace.
                      nullable: true
                      pattern: ^blake3:[0-9a-f]{64}$
                      type: string
                    configMap:
                      description: An entry of a ConfigMap in the module's namespace. It is read when the spec changes.
                      nullable: true
                      properties:
                        key:
                          description: The entry's key.
                          maxLength: 253
                          minLength: 1
                          type: string
                        name:
                          description: The ConfigMap's name.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                          type: string
                      required:
                      - key
                      - name
                      type: object
                    inline:
                      description: 'A script''s text, starting with #!.'
                      nullable: true
                      type: string
                    platform:
                      default: any
                      description: linux/amd64, linux/arm64, windows/amd64, darwin/amd64, darwin/arm64, wasi for WebAssembly, or any for a script.
                      enum:
                      - linux/amd64
                      - linux/arm64
                      - windows/amd64
                      - darwin/amd64
                      - darwin/arm64
                      - wasi
                      - any
                      type: string
                    sha256:
                      description: The SHA-256 of the file at url, as sha256sum prints it.
                      nullable: true
                      pattern: ^[0-9a-fA-F]{64}$
                      type: string
                    url:
                      description: An http or https address on a host that the operator allows. Needs sha256.
                      maxLength: 8192
                      nullable: true
                      pattern: ^https?://
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of inline, configMap, url and blob
                    rule: '[has(self.inline), has(self.configMap), has(self.url), has(self.blob)].exists_one(x, x)'
                  - message: url and sha256 go together
                    rule: has(self.url) == has(self.sha256)
                maxItems: 7
                type: array
                x-kubernetes-validations:
                - message: each platform may have one entry
                  rule: self.all(a, self.exists_one(b, a.platform == b.platform))
              env:
                additionalProperties:
                  type: string
                default: {}
                description: The program's environment variables, in addition to PATH, HOME and TMPDIR.
                maxProperties: 256
                type: object
              limits:
                default: {}
                description: A module that exceeds one of these limits is killed and restarted.
                properties:
                  disk:
                    description: 'The most disk space, such as 1Gi. Unset: only the peer''s cap on all work.'
                    nullable: true
                    pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                    type: string
                  memory:
                    description: 'The most memory, such as 200Mi. Unset: only the peer''s cap on all work.'
                    nullable: true
                    pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                    type: string
                  processes:
                    description: 'The most processes and threads together. Unset: 1024.'
                    format: int32
                    maximum: 65536.0
                    minimum: 1.0
                    nullable: true
                    type: integer
                type: object
              network:
                default: false
                description: Asks for access to the peer's network. The module then runs only where the owner allows that.
                type: boolean
              peerGroup:
                default: default
                description: The PeerGroup whose peers run it.
                maxLength: 253
                minLength: 1
                type: string
              provides:
                default: []
                description: The services that the module offers. It listens for each on the Unix socket provides/NAME in its working folder.
                items:
                  properties:
                    name:
                      description: The name that calling modules list in spec.uses.
                      maxLength: 40
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    public:
                      default: false
                      description: Lets modules of other namespaces call it.
                      type: boolean
                  required:
                  - name
                  type: object
                maxItems: 32
                type: array
              singleton:
                description: Modules with the same singleton name never share a sandbox, and so may listen on the same port.
                maxLength: 253
                minLength: 1
                nullable: true
                type: string
              uses:
                default: []
                description: |-
                  The services that the module calls on the same peer, as NAME or NAME.NAMESPACE. It connects to each at
                  the Unix socket of that name in the folder uses/.
                items:
                  maxLength: 80
                  pattern: ^[a-z0-9][-a-z0-9]*([.][a-z0-9][-a-z0-9]*)?$
                  type: string
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - message: list each service once
                  rule: self.all(a, self.exists_one(b, a == b))
            type: object
          status:
            description: The module's current state. The control plane writes it.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready is true while all those peers run it.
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
              digests:
                default: []
                description: The digest of each entry of spec.code, once all are stored.
                items:
                  type: string
                type: array
              peers:
                default: 0
                description: The group's connected peers, less those that are cordoned or paused for their owners.
                format: int32
                type: integer
              restarts:
                default: 0
                description: How often the current version has ended and been restarted, on all those peers together.
                format: int32
                type: integer
              running:
                default: 0
                description: How many of those peers run the current version of the module.
                format: int32
                type: integer
            type: object
        required:
        - spec
        title: Module
        type: object
    served: true
    storage: true
    subresources:
      status: {}
