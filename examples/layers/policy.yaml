# yaml-language-server: $schema=../../schemas/policy.schema.json
# Who owns which part of job-contract.json, and who makes each transition.
schema: contract.schema.json
fields:
  /spec: {owner: planner}
  /spec/hints: {owner: scheduler, approval: false}
  /environment: {owner: provisioner, approval: false}
  /progress: {owner: worker, approval: false}
transitions: {create: planner, queue: scheduler, start: provisioner, finish: worker, cancel: scheduler}
pointers: {capability: /spec/kind, needs: /spec/after}
approval: {default: required, separate: true}
