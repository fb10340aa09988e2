# Put your own policy here. Each agent is known by its service account.
version: 1
people:
  approver: {roles: [manager]}
  auditor: {roles: [admin]}
  operator: {roles: [admin], all_tenants: true}
tools:
  create_ticket: {tier: write, returns: [], inject: {reporter: user.id}}
roles:
  employee: {tools: [create_ticket], agents: [orchestrator, tickets]}
  manager: {}
  admin: {}
agents:
  orchestrator:
    identity:
      issuer: https://kubernetes.default.svc.cluster.local
      subject: system:serviceaccount:agents:orchestrator
    entry: true
    passes: [create_ticket]
    delegates_to: [tickets]
  tickets:
    identity:
      issuer: https://kubernetes.default.svc.cluster.local
      subject: system:serviceaccount:agents:tickets
    tools: [create_ticket]
