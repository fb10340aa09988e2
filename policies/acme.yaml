# yaml-language-server: $schema=policy.schema.json
# The internal assistant of Acme, an imaginary company. Every key is described in docs/policy.md.
version: 1

limits:
  max_depth: 2
  max_fan_out: 5
  max_delegations: 20
  budget: {steps: 20, tool_calls: 30, tokens: 200000, cost_usd: 2.00, time: 30m}

people:
  approver: {roles: [manager]}
  auditor: {roles: [admin, finance]}
  operator: {roles: [admin], all_tenants: true}

# Inside the trust boundary: sending here is not sending out.
trusted_destinations:
  email_domains: [acme.example]
  url_hosts: [docs.acme.example]

tools:
  search_docs:
    tier: read
    returns: [untrusted]  # anyone at Acme can edit a page
    args: {query: {max_length: 500}}
  read_contact:
    tier: read
    returns: [sensitive]
    max_calls: 20
  read_report:
    tier: read
    returns: [sensitive]
    args: {path: {path_under: /srv/reports}}
  run_sql:
    tier: read
    returns: [sensitive]
    args: {query: {max_length: 10000}}
    max_calls: 10
    timeout: 30s
    sql:  # all that any role may read; the real tables have more columns
      dialect: sqlite
      schema:
        sales:
          orders: {order_id: INTEGER, region: TEXT, order_date: DATE, amount: DECIMAL}
          regions: {region: TEXT, manager: TEXT}
      tenant_columns: {sales.orders: tenant_id}
      max_rows: 200
  create_ticket:
    tier: write
    returns: []
    inject: {reporter: user.id}
    schema:
      type: object
      required: [title, queue]
      properties:
        title: {type: string, minLength: 5, maxLength: 200}
        queue: {enum: [it, facilities, payroll]}
  issue_refund:
    tier: write
    returns: []
    args: {amount_usd: {min: 0, max: 50}}
    max_total: {amount_usd: 100}
    approval: {unless: {amount_usd: {max_total: 20}}, not_requester: true}
  send_email:
    tier: external
    returns: []
    destinations: {to: email, cc: email}
    args:
      to: {email_domains: [acme.example, partner.example]}
      cc: {email_domains: [acme.example, partner.example], optional: true}
      subject: {max_length: 200}
      body: {max_length: 10000}
    rate: 60/h
  fetch_url:
    tier: external
    returns: [untrusted]
    destinations: {url: url}
    args: {url: {url_hosts: [docs.acme.example, api.example.com]}}
  delete_document:
    tier: destructive
    returns: []
    args: {id: {pattern: "DOC-[0-9]+"}}

# A user's roles add up. An entry is a tool's name, or a name with tighter limits.
roles:
  employee:
    tools: [search_docs, fetch_url, send_email, {create_ticket: {queue: {one_of: [it, facilities]}}}]
    agents: [orchestrator, search, tickets, travel]
  manager:
    tools: [search_docs, fetch_url, send_email, create_ticket, read_report]
    agents: [orchestrator, search, tickets, travel]
  analyst:
    tools:
      - search_docs
      - run_sql
      - read_report
      - send_email:
          to: {email_domains: [acme.example]}
          cc: {email_domains: [acme.example], optional: true}
    agents: [orchestrator, search, sql]
  support_agent:
    tools: [search_docs, read_contact, read_report, create_ticket, issue_refund, send_email, delete_document]
    agents: [orchestrator, search, tickets]
  hr_partner:
    tools:
      - search_docs
      - read_contact
      - read_report: {path: {path_under: /srv/reports/hr}}
      - create_ticket: {queue: {one_of: [payroll]}}
    agents: [orchestrator, search, tickets]
  finance:
    tools:
      - search_docs
      - run_sql: {query: {tables: {sales.orders: [order_id, order_date, amount]}}}
      - issue_refund
      - read_report: {path: {path_under: /srv/reports/finance}}
    agents: [orchestrator, search, sql, tickets]
  admin:
    tools: [search_docs, create_ticket, delete_document]
    agents: [orchestrator, search, tickets]

agents:
  orchestrator:
    entry: true
    tools: [send_email, read_report]  # may call, and pass on
    passes: [search_docs, fetch_url, read_contact, run_sql, create_ticket, issue_refund, delete_document]
    delegates_to: [search, sql, tickets, travel]
  search:
    tools: [search_docs, fetch_url]
    input: {type: object, properties: {topic: {type: string, maxLength: 200}}}
  sql:
    tools: [run_sql]
    passes: [search_docs]
    delegates_to: [search]
  tickets:
    tools: [read_contact, create_ticket, delete_document, {issue_refund: {amount_usd: {max: 30}}}]
    passes: [search_docs]
    delegates_to: [search, sql]
  travel:
    remote:  # reached through the broker, once an operator has approved its card
      owner: travel-desk@acme.example
      card: https://travel.vendor.example/.well-known/agent-card.json
      credential: {bearer_env: TRAVEL_TOKEN}
    skills: [search_flights]
