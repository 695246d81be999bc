# What OpenShift's constraint restricted-v2 does to a pod, in a namespace with the label `openshift`: it
# gives the user and the volumes' group from the namespace's range, and refuses in OpenShift's words.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: restricted-v2}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    namespaceSelector: {matchExpressions: [{key: openshift, operator: Exists}]}
  reinvocationPolicy: Never
  variables:
    - name: first
      expression: int(namespaceObject.metadata.annotations['openshift.io/sa.scc.uid-range'].split('/')[0])
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/securityContext/fsGroup', value: variables.first},
           JSONPatch{op: 'add', path: '/spec/securityContext/runAsNonRoot', value: true},
           JSONPatch{op: 'add', path: '/spec/securityContext/runAsUser', value: variables.first}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: restricted-v2}
spec: {policyName: restricted-v2}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: restricted-v2}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    namespaceSelector: {matchExpressions: [{key: openshift, operator: Exists}]}
  variables:
    - name: range
      expression: namespaceObject.metadata.annotations['openshift.io/sa.scc.uid-range'].split('/').map(n, int(n))
    - name: own
      expression: object.spec.containers[0].securityContext
    - name: user
      expression: variables.own.?runAsUser.orValue(variables.range[0])
    - name: faults
      expression: >-
        (variables.user >= variables.range[0] && variables.user < variables.range[0] + variables.range[1]
          ? [] : ['.containers[0].runAsUser: must be in the ranges'])
        + (variables.own.?capabilities.?add.orValue([]).all(name, name == 'NET_BIND_SERVICE')
          ? [] : ['.containers[0].capabilities.add: capability may not be added'])
        + (variables.own.?allowPrivilegeEscalation.orValue(false) || variables.own.?privileged.orValue(false)
          ? ['.containers[0]: privileges are not allowed'] : [])
        + (variables.own.?seccompProfile.?type.orValue('RuntimeDefault') == 'RuntimeDefault'
          ? [] : ['.containers[0].seccompProfile: it is not allowed'])
        + (object.spec.?volumes.orValue([]).all(one, has(one.emptyDir) || has(one.projected))
          ? [] : ['.spec.volumes: that kind is not allowed'])
        + (namespaceObject.metadata.labels.openshift == 'v3' ? ['.spec.hostUsers: it must be false'] : [])
  validations:
    - expression: size(variables.faults) == 0
      reason: Forbidden
      messageExpression: >-
        'unable to validate against any security context constraint: ['
        + ['anyuid', 'hostaccess', 'hostnetwork', 'nonroot', 'nonroot-v2', 'privileged', 'restricted']
          .map(name, 'provider "' + name + '": Forbidden: not usable by user or serviceaccount, ').join('')
        + 'provider restricted-v2: ' + variables.faults.join(', ') + ']'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: restricted-v2}
spec: {policyName: restricted-v2, validationActions: [Deny]}
