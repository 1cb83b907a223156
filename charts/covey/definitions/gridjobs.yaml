# Generated from api/ by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gridjobs.covey.grid
spec:
  group: covey.grid
  names:
    categories:
    - covey
    kind: GridJob
    plural: gridjobs
    singular: gridjob
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.tasks
      name: Tasks
      type: integer
    - jsonPath: .status.running
      name: Running
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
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
        description: Commands, sweeps and task graphs for the grid to run.
        properties:
          spec:
            description: What to run, and on which files.
            properties:
              activeDeadlineSeconds:
                description: |-
                  A limit on running time. Waiting and suspension do not count. Past it the job is Failed, and it
                  goes on if the limit is raised. Unset: none.
                format: int64
                maximum: 2147483647.0
                minimum: 1.0
                nullable: true
                type: integer
              bundle:
                description: The digest of a list of more files, which `covey run --grid` uploaded. It cannot be changed.
                maxLength: 71
                nullable: true
                pattern: ^blake3:[0-9a-f]{64}$
                type: string
                x-kubernetes-validations:
                - message: bundle cannot be changed
                  rule: self == oldSelf
              files:
                default: []
                description: The files that steps can list as inputs. They cannot be changed.
                items:
                  properties:
                    configMap:
                      description: An entry of a ConfigMap in the job's namespace. It is read once.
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
                    executable:
                      default: false
                      description: Makes the file executable. A file from a path is also executable if the original is.
                      type: boolean
                    inline:
                      description: The file's text.
                      nullable: true
                      type: string
                    name:
                      description: The file's path in the folder of a task.
                      maxLength: 1024
                      minLength: 1
                      type: string
                    path:
                      description: A file or a folder beside the manifest, which `covey run -f` reads.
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
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: only `covey run -f FILE --grid` can upload a path
                    rule: '!has(self.path)'
                  - message: set exactly one of path, inline, configMap and url
                    rule: '[has(self.path), has(self.inline), has(self.configMap), has(self.url)].exists_one(x, x)'
                  - message: url and sha256 go together
                    rule: has(self.url) == has(self.sha256)
                maxItems: 1000
                type: array
                x-kubernetes-validations:
                - message: 'the files cannot be changed: create another job'
                  rule: self == oldSelf
              maxPeers:
                description: 'The most peers that work on one step at once. Unset: no cap.'
                format: int32
                maximum: 1000000.0
                minimum: 1.0
                nullable: true
                type: integer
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
                description: Among one user's jobs in a namespace, cores that fall free go to the job of higher priority first.
                format: int32
                maximum: 1000000000.0
                minimum: -1000000000.0
                type: integer
              retry:
                default: 0
                description: Raising it starts the failed tasks again, and then what depends on them. `covey retry` does that.
                format: int32
                maximum: 2147483647.0
                minimum: 0.0
                type: integer
                x-kubernetes-validations:
                - message: retry can only rise
                  rule: self >= oldSelf
              reuse:
                description: |-
                  An earlier GridJob of this namespace. A task whose command, environment and inputs are unchanged takes over
                  that job's result, and does not run. It cannot be changed.
                maxLength: 253
                nullable: true
                pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                type: string
                x-kubernetes-validations:
                - message: reuse cannot be changed
                  rule: self == oldSelf
              steps:
                description: |-
                  The steps of the job. Steps run in parallel where their inputs and outputs allow, and the result is the same
                  as if they ran in order.
                  They cannot be changed.
                items:
                  properties:
                    args:
                      default: []
                      description: The module's arguments.
                      items:
                        maxItems: 0
                        maxProperties: 0
                        minItems: 1
                        minProperties: 1
                        not:
                          enum:
                          - true
                          - false
                          - null
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    array:
                      description: A task for each number from 1 to this, as {array}. Several sweeps give a task for each combination.
                      format: int64
                      maximum: 100000000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    arrayRange:
                      description: |-
                        In place of array: a task for each of these numbers, as {array}. Commas separate numbers and ranges, and a range
                        may have a step, as in 0-100:5,200.
                      maxLength: 65536
                      nullable: true
                      type: string
                    builds:
                      description: |-
                        The command's program, built for other platforms or as WebAssembly. Each is one of the job's files, and a task
                        gets the one for its peer.
                      items:
                        type: string
                      maxItems: 6
                      type: array
                    checkpoint:
                      default: false
                      description: Lets tasks save $COVEY_CHECKPOINT with `covey checkpoint`, and sends them SIGTERM before an eviction.
                      type: boolean
                    command:
                      default: []
                      description: |-
                        The program and its arguments, which no shell reads. {}, {index}, {round} and the names of
                        parameters in braces are replaced here, in env and in paths.
                      items:
                        maxItems: 0
                        maxProperties: 0
                        minItems: 1
                        minProperties: 1
                        not:
                          enum:
                          - true
                          - false
                          - null
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    eachFile:
                      default: []
                      description: A task for each of the job's files that these patterns match, as {file}. The task gets that file.
                      items:
                        type: string
                      type: array
                    eachLine:
                      description: A task for each line of this file of the job's, as {line}. Blank lines are left out.
                      nullable: true
                      type: string
                    eachRow:
                      description: A task for each row of this CSV or TSV file of the job's. A column's name in braces stands for the row's value.
                      nullable: true
                      type: string
                    env:
                      additionalProperties:
                        maxItems: 0
                        maxProperties: 0
                        minItems: 1
                        minProperties: 1
                        not:
                          enum:
                          - true
                          - false
                          - null
                        x-kubernetes-preserve-unknown-fields: true
                      default: {}
                      description: The tasks' environment variables, in addition to PATH, HOME, TMPDIR and LANG.
                      type: object
                    hostFolders:
                      default: []
                      description: Folders on the peer that tasks read, such as /opt/tools. The step runs only where the owner allows them.
                      items:
                        maxLength: 1024
                        pattern: ^/
                        type: string
                      maxItems: 16
                      type: array
                    image:
                      description: |-
                        The OCI image in which tasks run: a name such as docker.io/library/python:3.12, or ./FILE for an archive among the
                        job's files. Its ENV applies, and its ENTRYPOINT, CMD, USER and WORKDIR do not.
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    inputs:
                      default: []
                      description: The files and folders that the step reads, from the job's files or the outputs of earlier steps.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                    memoryLimit:
                      description: A task that uses more memory than this, such as 2Gi, is killed. It is also the default of needs.memory.
                      nullable: true
                      pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                      type: string
                    module:
                      description: 'In place of a command: a Module with application: true, whose search the grid splits.'
                      maxLength: 253
                      nullable: true
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    name:
                      description: 'The step''s name. Unset: its position in the list, from 1.'
                      maxLength: 63
                      nullable: true
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    needs:
                      default:
                        exact: []
                        labels: {}
                        licences: {}
                        platform: any
                        resources: {}
                      description: What each task needs.
                      properties:
                        cores:
                          description: 'The cores that each task takes. Unset: 1. 0 is for a task that mostly waits, such as a master.'
                          format: int32
                          maximum: 1024.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        disk:
                          description: The disk space for a task's inputs and all that it writes, such as 10Gi.
                          nullable: true
                          pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                          type: string
                        exact:
                          default: []
                          description: 'The needs that the peer must match exactly, and not just meet: cores, memory, disk, or names from resources.'
                          items:
                            type: string
                          type: array
                        gpuMemory:
                          description: The memory that each GPU must have, such as 24Gi.
                          nullable: true
                          pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                          type: string
                        gpuModel:
                          description: Whole words from the name of each GPU's model, such as A100 or RTX 4090.
                          maxLength: 100
                          minLength: 1
                          nullable: true
                          type: string
                        gpus:
                          description: 'The GPUs that each task gets for itself. Unset: 1 with gpuModel or gpuMemory, and otherwise none.'
                          format: int32
                          maximum: 64.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        labels:
                          additionalProperties:
                            type: string
                          default: {}
                          description: Labels that the Peer must have.
                          type: object
                        licences:
                          additionalProperties:
                            format: uint16
                            maximum: 65535.0
                            minimum: 0.0
                            type: integer
                          default: {}
                          description: How many a task takes of each of the PeerGroup's spec.licences.
                          type: object
                        memory:
                          description: The memory that each task needs, such as 32Gi.
                          nullable: true
                          pattern: ^[1-9][0-9]{0,5}(k|M|G|T|Ki|Mi|Gi|Ti)$
                          type: string
                        platform:
                          default: any
                          description: |-
                            linux/amd64, linux/arm64, windows/amd64, darwin/amd64, darwin/arm64 or wasi. With any, the program's own file
                            decides. A script, or a program of the peer's, then runs on Linux, unless its name ends with .exe.
                          enum:
                          - linux/amd64
                          - linux/arm64
                          - windows/amd64
                          - darwin/amd64
                          - darwin/arm64
                          - wasi
                          - any
                          type: string
                        resources:
                          additionalProperties:
                            format: uint16
                            maximum: 65535.0
                            minimum: 0.0
                            type: integer
                          default: {}
                          description: 'How many a task takes of each of the Peer''s spec.resources, such as dongle: 1.'
                          type: object
                      type: object
                    network:
                      default: false
                      description: Asks for access to the peer's network. The step then runs only where the owner allows that.
                      type: boolean
                    outputs:
                      default: []
                      description: The files and folders that the step writes. In a sweep, each task's output without a placeholder becomes OUTPUT/INDEX.
                      items:
                        type: string
                      maxItems: 256
                      type: array
                    params:
                      default: []
                      description: Named parameters. There is a task for each combination of their values.
                      items:
                        properties:
                          name:
                            description: The parameter's name. {NAME} in the step stands for its value.
                            maxLength: 63
                            pattern: ^[A-Za-z_][-A-Za-z0-9_]*$
                            type: string
                          values:
                            description: The parameter's values, as texts or numbers.
                            items:
                              maxItems: 0
                              maxProperties: 0
                              minItems: 1
                              minProperties: 1
                              not:
                                enum:
                                - true
                                - false
                                - null
                              x-kubernetes-preserve-unknown-fields: true
                            minItems: 1
                            type: array
                        required:
                        - name
                        - values
                        type: object
                      maxItems: 32
                      type: array
                    pythonEnv:
                      description: |-
                        A virtualenv or a conda prefix that tasks get on their PATH. It is a folder beside the manifest, which
                        `covey run -f` uploads.
                      maxLength: 1024
                      minLength: 1
                      nullable: true
                      type: string
                    race:
                      description: 'Whether a slow task at the step''s end gets a second run on another peer. The first result counts. Unset: true.'
                      nullable: true
                      type: boolean
                    redundancy:
                      description: Runs each task on several peers, and compares the outputs.
                      nullable: true
                      properties:
                        quorum:
                          description: 'How many runs must agree in exit code, standard output and outputs. Unset: a majority.'
                          format: int32
                          maximum: 15.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        runs:
                          description: How many times each task runs, each time on a different peer.
                          format: int32
                          maximum: 15.0
                          minimum: 1.0
                          type: integer
                      required:
                      - runs
                      type: object
                    repeat:
                      description: Repeats the step this many times, with {round} counting from 1.
                      format: int32
                      maximum: 1000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    repeatFrom:
                      description: The name of an earlier step. repeat then covers all the steps from that one to this one.
                      nullable: true
                      type: string
                    retries:
                      default: 0
                      description: How often a task that fails runs again. An eviction does not count.
                      format: int32
                      maximum: 100.0
                      minimum: 0.0
                      type: integer
                    solve:
                      description: |-
                        In place of a command: decides each of the job's files, or those of eachFile, as a formula. Once every
                        formula has started, free cores help with the unfinished ones. It must be the job's only step.
                      nullable: true
                      properties:
                        certify:
                          description: Reports UNSAT only with a proof that has been checked.
                          type: boolean
                        onlyCubes:
                          default: false
                          description: Searches only inside the cubes of an iCNF file, as for a SatJob.
                          type: boolean
                        proof:
                          description: As certify, and the proofs are kept for `covey results --proofs`.
                          type: boolean
                        relaxed:
                          default: false
                          description: Accepts a missing or wrong header, and a last clause without its 0.
                          type: boolean
                        seed:
                          default: 0
                          description: Varies the solvers' random choices.
                          format: int32
                          maximum: 2147483647.0
                          minimum: 0.0
                          type: integer
                        sharing:
                          description: 'With false, the threads of a hard formula pass on no lemmas, as for a SatJob. Unset: true.'
                          nullable: true
                          type: boolean
                        wholeFormula:
                          default: false
                          description: A model outside the cubes of an iCNF file counts too, as for a SatJob.
                          type: boolean
                      type: object
                    space:
                      default: false
                      description: Lets tasks use the job's object spaces. It implies checkpoint.
                      type: boolean
                    spawned:
                      default: false
                      description: The step starts with no tasks. Tasks of this step or an earlier one add them with `covey space eval`. It implies space.
                      type: boolean
                    stdin:
                      description: |-
                        The input that tasks get as standard input. A folder gives all its files, one after another. The outputs of a
                        sweep come in the order of its tasks.
                      nullable: true
                      type: string
                    stdout:
                      description: Saves each task's standard output as an output of this name.
                      nullable: true
                      type: string
                    stopCodes:
                      default: []
                      description: Exit codes with which a task succeeds and ends the whole job.
                      items:
                        format: int32
                        maximum: 255.0
                        minimum: 0.0
                        type: integer
                      maxItems: 256
                      type: array
                    streamed:
                      description: The step starts with no tasks, and never ends. The job's creator streams tasks into it, as a program from `covey cc` does.
                      type: boolean
                    successCodes:
                      default: []
                      description: 'The exit codes of success, such as 10 and 20 for a solver. Empty: 0.'
                      items:
                        format: int32
                        maximum: 255.0
                        minimum: 0.0
                        type: integer
                      maxItems: 256
                      type: array
                    timeoutSeconds:
                      description: 'A task that runs longer is killed. Unset: no limit.'
                      format: double
                      nullable: true
                      type: number
                  type: object
                maxItems: 1000
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: 'the steps cannot be changed: create another job'
                  rule: self == oldSelf
              suspend:
                default: false
                description: Evicts the running tasks, and starts none until it is false again.
                type: boolean
              ttlSecondsAfterFinished:
                description: 'Deletes the job and its results this long after it has succeeded or failed. Unset: it is kept.'
                format: int64
                maximum: 2147483647.0
                minimum: 0.0
                nullable: true
                type: integer
            required:
            - steps
            type: object
            x-kubernetes-validations:
            - message: bundle cannot be changed
              rule: has(self.bundle) == has(oldSelf.bundle)
            - message: reuse cannot be changed
              rule: has(self.reuse) == has(oldSelf.reuse)
          status:
            description: The job's current state. The control plane writes it.
            nullable: true
            properties:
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
              failed:
                default: 0
                description: The tasks whose result is a failure, after all their retries.
                format: int64
                type: integer
              images:
                additionalProperties:
                  type: string
                description: The digest to which each image from a registry is pinned, by its name in the spec.
                type: object
              message:
                default: ''
                description: Why the job is in its phase, and what to do about it.
                type: string
              peers:
                default: 0
                description: The peers that work on the job.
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
              resultKey:
                description: Lets whoever can read this job fetch its outputs from the hub, as `covey results` does.
                nullable: true
                type: string
              running:
                default: 0
                description: The tasks that run now. Each run of a redundant task counts.
                format: int64
                type: integer
              runningSeconds:
                default: 0
                description: The time that counts towards activeDeadlineSeconds.
                format: int64
                type: integer
              startTime:
                description: When the job first ran.
                format: date-time
                nullable: true
                type: string
              succeeded:
                default: 0
                description: The tasks whose result is a success.
                format: int64
                type: integer
              tasks:
                default: 0
                description: The tasks of all steps.
                format: int64
                type: integer
              updateTime:
                description: When this status was written.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: GridJob
        type: object
    served: true
    storage: true
    subresources:
      status: {}
