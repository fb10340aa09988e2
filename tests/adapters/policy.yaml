version: 1
limits:
  max_depth: 2
  budget: {steps: 40, tool_calls: 30, tokens: 200000, cost_usd: 2.00}
people:
  approver: {roles: [manager]}
  operator: {roles: [admin], all_tenants: true}
tools:
  lookup: {tier: read, returns: [], redact: [ssn]}
  search: {tier: read, returns: [], args: {limit: {max: 5}}}
  note: {tier: write, returns: [], inject: {author: user.id}}
  flaky: {tier: write, returns: []}
  refund: {tier: write, returns: [], args: {amount: {min: 0, max: 50}}, approval: always}
  secrets: {tier: read, returns: [sensitive]}
roles:
  staff:
    tools: [lookup, search, note, flaky, refund, secrets]
    agents: [boss, desk, clerk, left, right, browser, host]
  manager: {}
  admin: {}
agents:
  boss:
    entry: true
    tools: [lookup, search, note, flaky, refund, secrets]
    delegates_to: [desk, left, right]
  desk: {tools: [lookup, note], passes: [refund], delegates_to: [clerk]}
  clerk: {tools: [note, refund, secrets]}   # no `secrets` in fact: desk cannot pass it on
  left: {tools: [lookup, note]}
  right: {tools: [lookup, search]}
  browser: {entry: true, ungated: [web_search, google_search]}
  host: {entry: true, tools: [lookup], ungated: ["agent:stray", note]}
