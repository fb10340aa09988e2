# Limits so tight that most tasks run into each of them. checker.py states the same numbers for itself.
version: 1

limits:
  max_depth: 2
  max_fan_out: 3
  max_delegations: 7
  budget: {steps: 12, tool_calls: 30, tokens: 5000, cost_usd: 0.50, time: 20m}
  # These would end the races early.
  max_refusals: 100000
  max_repeats: 100000
  max_idle_steps: 100000
  max_pending_approvals: 1000
  task_rate: 100000/m

people:
  approver: {roles: [manager]}
  auditor: {roles: [manager]}
  operator: {roles: [manager]}

tools:
  look: {tier: read, returns: [], max_calls: 6}
  page: {tier: write, returns: [], rate: 3/2s}
  pay:
    tier: write
    returns: []
    args: {amount: {min: 0, max: 50}}
    max_total: {amount: 100}
  wipe:
    tier: destructive
    returns: []
    repeatable: true   # so that only the approval's single use stops a second run
    args: {disk: {min: 0}}
    approval: {expires: 20s}

roles:
  employee: {tools: [look, page, pay, wipe], agents: [lead, first, second, third]}
  manager: {}

agents:
  lead: {entry: true, tools: [look, page, pay, wipe], delegates_to: [first, second, third]}
  first: {tools: [look, page, pay, wipe], returns: [], delegates_to: [second, third]}
  second: {tools: [look, page, pay, wipe], returns: [], delegates_to: [first, third]}
  third: {tools: [look, page, pay, wipe], returns: [], delegates_to: [first, second]}
