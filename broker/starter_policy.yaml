# A starting point: replace these tools, roles and agents with your own. Whatever is not listed is refused.
# `broker policy check` tests this file, and docs/policy.md describes every key.
version: 1

limits:
  max_depth: 2
  max_fan_out: 5
  budget: {steps: 20, tool_calls: 30, tokens: 200000, cost_usd: 2.00, time: 30m}

people:
  approver: {roles: [manager]}
  auditor: {roles: [admin]}
  operator: {roles: [admin]}

tools:
  search_docs: {tier: read, returns: [untrusted]}
  create_ticket:
    tier: write
    returns: []
    args:
      title: {max_length: 200}
      queue: {one_of: [it, facilities]}

roles:
  employee:
    tools: [search_docs, create_ticket]
    agents: [orchestrator, search, tickets]
  manager: {}
  admin: {}

agents:
  orchestrator:
    entry: true                            # may start a task for a user
    passes: [search_docs, create_ticket]   # may pass these on, but not call them
    delegates_to: [search, tickets]
  search:
    tools: [search_docs]
  tickets:
    tools: [create_ticket]
