# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: satjobs.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: SatJob
    plural: satjobs
    singular: satjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.result
      name: Result
      type: string
    - jsonPath: .status.peers
      name: Peers
      type: integer
    - jsonPath: .status.progress
      name: Progress
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: A propositional formula for the grid to decide.
        properties:
          spec:
            description: What to decide, and how.
            properties:
              activeDeadlineSeconds:
                description: |-
                  A limit on running time. Waiting and suspension do not count. Past it the job is Failed, with
                  the result UNKNOWN, and it goes on if the limit is raised. Unset: none.
                format: int64
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              assumptions:
                default: []
                description: |-
                  Literals that a model must make true. An UNSAT answer then lists a subset of them that already has no model.
                  They cannot be changed.
                items:
                  format: int32
                  type: integer
                maxItems: 100000
                type: array
                x-kubernetes-validations:
                - message: the assumptions cannot be changed
                  rule: self == oldSelf
              certify:
                description: As proof, but the proof is not kept once it has been checked. It cannot be changed.
                type: boolean
              cubes:
                description: |-
                  A file of cubes that divide the search. A cube is a set of literals, on a line such as "a 1 -2 0". These replace
                  any cubes in the formula. What they leave out is searched too, unless onlyCubes is set. They cannot be changed.
                nullable: true
                properties:
                  blob:
                    description: The digest of a file that `covey solve --grid` uploaded to this namespace.
                    nullable: true
                    pattern: ^blake3:[0-9a-f]{64}$
                    type: string
                  configMap:
                    description: An entry of a ConfigMap in the job's namespace, from its data or its binaryData. It is read once.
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
                    description: The file's text.
                    nullable: true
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
                - message: the cubes cannot be changed
                  rule: self == oldSelf
              formula:
                description: The formula, in DIMACS CNF or iCNF, plain or compressed. It cannot be changed.
                properties:
                  blob:
                    description: The digest of a file that `covey solve --grid` uploaded to this namespace.
                    nullable: true
                    pattern: ^blake3:[0-9a-f]{64}$
                    type: string
                  configMap:
                    description: An entry of a ConfigMap in the job's namespace, from its data or its binaryData. It is read once.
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
                    description: The file's text.
                    nullable: true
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
                - message: 'the formula cannot be changed: create another job'
                  rule: self == oldSelf
              incremental:
                description: |-
                  Set by Covey's library, which then sends the job its clauses and its calls. Such a job has an empty formula and no
                  result, and the library deletes it. It cannot be changed.
                type: boolean
              maxPeers:
                description: 'The most peers that work on the job at once. Unset: no cap.'
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                type: integer
              onlyCubes:
                default: false
                description: |-
                  Searches only inside the cubes. SAT then means that some cube has a model, and UNSAT that no cube has one.
                  It cannot be changed.
                type: boolean
                x-kubernetes-validations:
                - message: onlyCubes cannot be changed
                  rule: self == oldSelf
              peerGroup:
                default: default
                description: The PeerGroup whose peers run the job. It cannot be changed.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: peerGroup cannot be changed
                  rule: self == oldSelf
              priority:
                default: 0
                description: Among one user's jobs in a namespace, a job of higher priority gets threads before a job of lower priority.
                format: int32
                maximum: 1000000000.0
                minimum: -1000000000.0
                type: integer
              proof:
                default: false
                description: |-
                  Reports UNSAT only with a proof that the control plane has checked, which `covey results --proof` fetches.
                  It cannot be changed.
                type: boolean
                x-kubernetes-validations:
                - message: proof cannot be changed
                  rule: self == oldSelf
              proofByCubes:
                default: false
                description: |-
                  For a proof too large to keep: each cube is refuted without shared lemmas and checked on its peer, and the
                  proof shows only that the cubes cover everything. It cannot be changed.
                type: boolean
                x-kubernetes-validations:
                - message: proofByCubes cannot be changed
                  rule: self == oldSelf
              relaxed:
                default: false
                description: Accepts a missing or wrong header, and a last clause without its 0. It cannot be changed.
                type: boolean
                x-kubernetes-validations:
                - message: relaxed cannot be changed
                  rule: self == oldSelf
              sample:
                description: |-
                  Solves only so many random cubes, from which `covey results` estimates the time for all. The result
                  is then UNKNOWN, unless they happen to decide the formula. It cannot be changed.
                format: int32
                maximum: 10000000.0
                minimum: 2.0
                nullable: true
                type: integer
                x-kubernetes-validations:
                - message: sample cannot be changed
                  rule: self == oldSelf
              seed:
                default: 0
                description: Varies the solvers' random choices. It cannot be changed.
                format: int32
                maximum: 2147483647.0
                minimum: 0.0
                type: integer
                x-kubernetes-validations:
                - message: seed cannot be changed
                  rule: self == oldSelf
              sharing:
                description: |-
                  With false, each thread searches alone: threads and peers pass on no lemmas and no simplified formulas, and
                  no symmetries are broken. Unset: true. It cannot be changed.
                nullable: true
                type: boolean
              strategy:
                default: Auto
                description: |-
                  With Portfolio, every thread works on the whole formula. With Split, every thread works on a part of it (a cube),
                  and idle peers take parts from busy ones. Auto mixes the two. It cannot be changed.
                enum:
                - Auto
                - Portfolio
                - Split
                type: string
                x-kubernetes-validations:
                - message: strategy cannot be changed
                  rule: self == oldSelf
              suspend:
                default: false
                description: Stops the work until it is false again.
                type: boolean
              ttlSecondsAfterFinished:
                description: 'Deletes the job this long after it has succeeded or failed. Unset: it is kept.'
                format: int64
                maximum: 2147483647.0
                minimum: 0.0
                nullable: true
                type: integer
              wholeFormula:
                default: false
                description: |-
                  Counts a model outside the cubes of an iCNF formula as SAT too. If neither this nor onlyCubes is set, the job
                  fails when the formula has models only outside its cubes. It cannot be changed.
                type: boolean
                x-kubernetes-validations:
                - message: wholeFormula cannot be changed
                  rule: self == oldSelf
            required:
            - formula
            type: object
            x-kubernetes-validations:
            - message: the cubes cannot be changed
              rule: has(self.cubes) == has(oldSelf.cubes)
            - message: sample cannot be changed
              rule: has(self.sample) == has(oldSelf.sample)
            - message: sharing cannot be changed
              rule: (!has(self.sharing) || self.sharing) == (!has(oldSelf.sharing) || oldSelf.sharing)
            - message: incremental cannot be changed
              rule: (has(self.incremental) && self.incremental) == (has(oldSelf.incremental) && oldSelf.incremental)
            - message: certify cannot be changed
              rule: (has(self.certify) && self.certify) == (has(oldSelf.certify) && oldSelf.certify)
            - message: proofByCubes needs proof
              rule: self.proof || !self.proofByCubes
            - message: a proof is of the whole formula, so proof and certify go with neither sample nor onlyCubes
              rule: '!(self.proof || has(self.certify) && self.certify) || !has(self.sample) && !self.onlyCubes'
            - message: set onlyCubes or wholeFormula, and not both
              rule: '!self.onlyCubes || !self.wholeFormula'
          status:
            description: The job's current state. The control plane writes it.
            nullable: true
            properties:
              backing:
                description: 'How the result was verified: "model checked", "proof checked", "cubes checked" or "unchecked".'
                nullable: true
                type: string
              completionTime:
                description: When the job succeeded or failed.
                format: date-time
                nullable: true
                type: string
              conditions:
                default: []
                description: Scheduled says whether peers work on the job. Suspended, Complete and Failed appear when true.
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
              cubesDigest:
                description: The digest of spec.cubes as it was read.
                nullable: true
                type: string
              formulaDigest:
                description: The digest of the formula as it was read.
                nullable: true
                type: string
              mended:
                description: The flaws in the formula that were accepted because spec.relaxed is set.
                nullable: true
                type: string
              message:
                default: ''
                description: Why the job is in its phase, and what to do about it.
                type: string
              peers:
                default: 0
                description: The peers that work on the job, or that did when it ended.
                format: int32
                type: integer
              phase:
                default: Pending
                description: Pending, Running, Suspended, Succeeded or Failed.
                enum:
                - Pending
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
              progress:
                default: ''
                description: The share of the search space that refuted cubes have closed. A job can end at any share.
                type: string
              reason:
                default: Preparing
                description: Why the job is in its phase, in a word.
                enum:
                - Preparing
                - Downloading
                - WaitingForUpload
                - WaitingForConfigMap
                - PeerGroupNotFound
                - NamespaceNotAllowed
                - NoPeers
                - PeersCordoned
                - PeersPaused
                - NotEnoughMemory
                - PeersBarred
                - PeersUnfit
                - PeersBusy
                - ProofQuotaReached
                - Solving
                - Checking
                - Suspended
                - Solved
                - Sampled
                - ModelOutsideCubes
                - DeadlineExceeded
                - BadFormula
                - HostNotAllowed
                - DownloadFailed
                - WorkerFailed
                - WaitingForModule
                - NoPeerFits
                - Stalled
                - Running
                - Completed
                - StoppedEarly
                - TasksFailed
                - BadSpec
                type: string
              release:
                description: The release of Covey whose control plane has taken the result.
                nullable: true
                type: string
              result:
                description: SAT or UNSAT once the job has succeeded, and UNKNOWN if it failed or was a sample.
                enum:
                - SAT
                - UNSAT
                - UNKNOWN
                - null
                nullable: true
                type: string
              resultKey:
                description: Lets whoever can read this job fetch its model, its proof and the state of its cubes from the hub, as `covey results` does.
                nullable: true
                type: string
              runningSeconds:
                default: 0
                description: The time that counts towards activeDeadlineSeconds.
                format: int64
                type: integer
              searchSpace:
                default: ''
                description: |-
                  The search space in equal parts, with one digit for each: 0 if none of that part is closed, and 9 if all is.
                  Empty once the job has ended.
                type: string
              startTime:
                description: When the job first ran.
                format: date-time
                nullable: true
                type: string
              statistics:
                default:
                  bytesDirect: 0
                  bytesRelayed: 0
                  conflicts: 0
                  lemmasAcrossSegments: 0
                  lemmasDropped: 0
                  lemmasFiltered: 0
                  lemmasImported: 0
                  lemmasRecalled: 0
                  lemmasReceived: 0
                  lemmasSalvaged: 0
                  lemmasShared: 0
                  lemmasUsed: 0
                  memoryReductions: 0
                  proofMilliseconds: 0
                  steals: 0
                  symmetryClauses: 0
                  threads: 0
                  threadsMoved: 0
                  threadsShed: 0
                description: Totals over all peers.
                properties:
                  bytesDirect:
                    default: 0
                    description: The bytes that peers sent each other over direct links.
                    format: int64
                    type: integer
                  bytesRelayed:
                    default: 0
                    description: The bytes that peers sent each other through the hub.
                    format: int64
                    type: integer
                  conflicts:
                    default: 0
                    description: The conflicts of all solver threads.
                    format: int64
                    type: integer
                  lemmasAcrossSegments:
                    default: 0
                    description: The received lemmas that came from another network segment.
                    format: int64
                    type: integer
                  lemmasDropped:
                    default: 0
                    description: The imported lemmas that a thread dropped, since they were true already or had a variable that it has eliminated.
                    format: int64
                    type: integer
                  lemmasFiltered:
                    default: 0
                    description: 'Lemmas that a peer turned down: those that it had already, and other peers'' that were too long.'
                    format: int64
                    type: integer
                  lemmasImported:
                    default: 0
                    description: Lemmas that were handed to a solver thread. Each counts once for every thread that got it.
                    format: int64
                    type: integer
                  lemmasRecalled:
                    default: 0
                    description: Lemmas that new workers started with, from those that the hub keeps for the job.
                    format: int64
                    type: integer
                  lemmasReceived:
                    default: 0
                    description: Lemmas that peers received from other peers, duplicates left out.
                    format: int64
                    type: integer
                  lemmasSalvaged:
                    default: 0
                    description: Lemmas that a job with a proof has checked and kept, when a faulty peer made it start over.
                    format: int64
                    type: integer
                  lemmasShared:
                    default: 0
                    description: Lemmas (learnt clauses) that solver threads passed on, to other threads or other peers.
                    format: int64
                    type: integer
                  lemmasUsed:
                    default: 0
                    description: The imported lemmas that took part in a conflict. Only Kissat counts them, and only those of three literals or more.
                    format: int64
                    type: integer
                  memoryReductions:
                    default: 0
                    description: How often workers dropped lemmas to stay within their memory.
                    format: int64
                    type: integer
                  proofMilliseconds:
                    default: 0
                    description: The time that assembling and checking the proof took.
                    format: int64
                    type: integer
                  steals:
                    default: 0
                    description: Cubes that peers stole from other peers.
                    format: int64
                    type: integer
                  symmetryClauses:
                    default: 0
                    description: The clauses that were added to break the formula's symmetries.
                    format: int64
                    type: integer
                  threads:
                    default: 0
                    description: The most solver threads that have worked on the job at once.
                    format: int64
                    type: integer
                  threadsMoved:
                    default: 0
                    description: How often a thread moved to a simplified formula, or to one with its symmetries broken.
                    format: int64
                    type: integer
                  threadsShed:
                    default: 0
                    description: How often workers stopped a thread to stay within their memory.
                    format: int64
                    type: integer
                type: object
              updateTime:
                description: When this status was written.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: SatJob
        type: object
    served: true
    storage: true
    subresources:
      status: {}
