# The API server writes the submitter into each new job. The chart installs this where the cluster serves the kind.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata:
  name: covey-submitter
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [covey.grid], apiVersions: ["*"], resources: [satjobs, gridjobs], operations: [CREATE, UPDATE]}
  matchConditions:
    # `kubectl replace` sends a job without the annotation.
    - name: has-a-submitter
      expression: oldObject == null || 'covey.grid/submitter' in oldObject.metadata.?annotations.orValue({})
  variables:
    - name: submitter
      expression: "oldObject == null ? request.userInfo.username : oldObject.metadata.annotations['covey.grid/submitter']"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          has(object.metadata.annotations)
          ? [JSONPatch{op: 'add', path: '/metadata/annotations/covey.grid~1submitter', value: variables.submitter}]
          : [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'covey.grid/submitter': variables.submitter}}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: covey-submitter
spec:
  policyName: covey-submitter
