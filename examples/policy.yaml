# For every example here. The assistant may look an order up, and only billing may refund, up to 50 dollars.
version: 1
tools:
  find_order: {tier: read, returns: [], inject: {customer: user.id}}
  refund: {tier: write, returns: [], args: {order: {max_length: 20}, usd: {min: 1, max: 50}}}
roles:
  customer: {tools: [find_order, refund], agents: [assistant, billing]}
agents:
  assistant: {entry: true, tools: [find_order], passes: [refund], delegates_to: [billing]}
  billing: {tools: [refund]}
