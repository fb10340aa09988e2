# Put your own policy here. Running brokers load it when it changes.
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
  orchestrator: {entry: true, passes: [create_ticket], delegates_to: [tickets]}
  tickets: {tools: [create_ticket]}
