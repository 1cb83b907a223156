# `covey up` installs this file too, so it has no templating.
# The control plane reads the ConfigMaps that a job or a module names, so whoever names one must be able to read it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: covey-config-maps
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # A job's sources cannot be changed.
      - {apiGroups: [covey.grid], apiVersions: ["*"], resources: [satjobs, gridjobs], operations: [CREATE]}
      - {apiGroups: [covey.grid], apiVersions: ["*"], resources: [modules], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: spec-is-new
      expression: oldObject == null || object.spec != oldObject.spec
  variables:
    - name: names
      expression: >-
        ((has(object.spec.formula) ? [object.spec.formula] : []) + (has(object.spec.cubes) ? [object.spec.cubes] : [])
        + (has(object.spec.files) ? object.spec.files : []) + (has(object.spec.code) ? object.spec.code : []))
        .filter(source, has(source.configMap)).map(source, source.configMap.name)
    # One expression may ask the authorizer only twice. So each of these takes out one name that the user may read.
    - name: afterOne
      expression: >-
        size(variables.names) == 0
        || authorizer.group('').resource('configmaps').namespace(request.namespace).check('get').allowed() ? []
        : authorizer.group('').resource('configmaps').namespace(request.namespace).name(variables.names[0]).check('get').allowed()
        ? variables.names.filter(name, name != variables.names[0]) : variables.names
    - name: afterTwo
      expression: >-
        size(variables.afterOne) > 0
        && authorizer.group('').resource('configmaps').namespace(request.namespace).name(variables.afterOne[0]).check('get').allowed()
        ? variables.afterOne.filter(name, name != variables.afterOne[0]) : variables.afterOne
    - name: afterThree
      expression: >-
        size(variables.afterTwo) > 0
        && authorizer.group('').resource('configmaps').namespace(request.namespace).name(variables.afterTwo[0]).check('get').allowed()
        ? variables.afterTwo.filter(name, name != variables.afterTwo[0]) : variables.afterTwo
  validations:
    - expression: size(variables.afterThree) == 0
      reason: Forbidden
      messageExpression: >-
        'you need the right to get each ConfigMap that this names ('
        + variables.names.map(name, string(name)).join(', ')
        + '), or with more than three of them, to get all ConfigMaps of the namespace'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: covey-config-maps
spec:
  policyName: covey-config-maps
  validationActions: [Deny]
---
# An operation runs a namespace's module and shows its output, so its creator must be able to run that code anyway.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: covey-module-operations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [covey.grid], apiVersions: ["*"], resources: [peeroperations], operations: [CREATE]}
  matchConditions:
    - name: runs-a-module
      expression: has(object.spec.module)
  variables:
    - name: providesIt
      expression: >-
        authorizer.group('covey.grid').resource('modules').namespace(object.spec.module.namespace)
        .name(object.spec.module.name).check('patch').allowed()
    - name: submitsThere
      expression: >-
        authorizer.group('covey.grid').resource('gridjobs').namespace(object.spec.module.namespace).check('create').allowed()
  validations:
    - expression: variables.providesIt || variables.submitsThere
      reason: Forbidden
      messageExpression: >-
        'to run this module you need the role covey-provider or covey-submitter in the namespace '
        + string(object.spec.module.namespace)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: covey-module-operations
spec:
  policyName: covey-module-operations
  validationActions: [Deny]
---
# A word may be a text or a number, so the definition gives it no type, and cannot refuse a null such as a bare ~.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: covey-null-words
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [covey.grid], apiVersions: ["*"], resources: [gridjobs], operations: [CREATE]}
  validations:
    - expression: >-
        dyn(object).spec.steps.all(step,
        (!has(step.command) || !(null in step.command)) && (!has(step.args) || !(null in step.args))
        && (!has(step.params) || step.params.all(param, !(null in param.values))))
      message: YAML reads a word in command, args or values as null; put it in quotes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: covey-null-words
spec:
  policyName: covey-null-words
  validationActions: [Deny]
---
# Users trust their namespace's copy of the hub's address and authority, so only who may write the original writes one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: covey-hub-copies
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [configmaps], resourceNames: [covey-hub], operations: [CREATE, UPDATE]}
  validations:
    - expression: >-
        authorizer.group('').resource('configmaps').namespace('kube-public').name('covey-hub').check('patch').allowed()
      reason: Forbidden
      message: only Covey's control plane may write a ConfigMap of this name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: covey-hub-copies
spec:
  policyName: covey-hub-copies
  validationActions: [Deny]
---
# Use is charged to the user in this annotation, so nobody may name another, or change it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: covey-true-submitter
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [covey.grid], apiVersions: ["*"], resources: [satjobs, gridjobs], operations: [CREATE, UPDATE]}
  variables:
    - name: named
      expression: object.metadata.?annotations[?'covey.grid/submitter'].orValue('')
  validations:
    - expression: >-
        oldObject == null ? variables.named == '' || variables.named == request.userInfo.username
        : variables.named == oldObject.metadata.?annotations[?'covey.grid/submitter'].orValue('')
      reason: Forbidden
      message: the annotation covey.grid/submitter must name the job's creator, and cannot be changed
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: covey-true-submitter
spec:
  policyName: covey-true-submitter
  validationActions: [Deny]
