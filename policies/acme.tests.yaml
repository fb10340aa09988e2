# What acme.yaml must allow, ask about and deny. Run with: broker policy test policies/acme.yaml
cases:
  an employee files an IT ticket, in their own name: &ticket
    roles: [employee]
    user: alice
    chain: [orchestrator, tickets]
    tool: create_ticket
    args: {title: Laptop will not boot, queue: it}
    expect: allow
    receives: {title: Laptop will not boot, queue: it, reporter: alice}

  a model cannot name another reporter: &no_ticket
    roles: [employee]
    chain: [orchestrator, tickets]
    tool: create_ticket
    args: {title: Laptop will not boot, queue: it, reporter: bob}
    expect: deny
    reason: argument_not_allowed

  an employee cannot use the payroll queue:
    <<: *no_ticket
    args: {title: Raise my pay, queue: payroll}

  roles add up:
    <<: *ticket
    roles: [employee, hr_partner]
    args: {title: Missing payslip, queue: payroll}
    receives: {title: Missing payslip, queue: payroll, reporter: alice}

  the orchestrator only passes ticket tools on:
    <<: *no_ticket
    chain: [orchestrator]
    reason: tool_not_allowed

  a small refund runs unattended: &refund
    roles: [support_agent]
    chain: [orchestrator, tickets]
    tool: issue_refund
    args: {amount_usd: 15}
    expect: allow

  splitting a refund does not avoid approval:
    <<: *refund
    before: [{tool: issue_refund, args: {amount_usd: 10}}]
    expect: ask

  the ticket agent refunds at most 30 dollars:
    <<: *refund
    args: {amount_usd: 31}
    expect: deny
    reason: argument_not_allowed

  an employee cannot refund:
    <<: *refund
    roles: [employee]
    expect: deny
    reason: tool_not_allowed

  deleting always asks:
    roles: [admin]
    chain: [orchestrator, tickets]
    tool: delete_document
    args: {id: DOC-7}
    expect: ask

  mail inside Acme runs whatever the task has read: &mail
    roles: [manager]
    chain: [orchestrator]
    labels: [untrusted, sensitive]
    tool: send_email
    args: {to: ann@acme.example, subject: Q3, body: The figures}
    expect: allow

  mail to a partner asks once the task has read untrusted text:
    <<: *mail
    args: {to: pat@partner.example, subject: Q3, body: The figures}
    expect: ask

  mail never goes to strangers:
    <<: *mail
    args: {to: eve@outside.example, subject: Q3, body: The figures}
    expect: deny
    reason: argument_not_allowed

  mail takes no bcc:
    <<: *mail
    args: {to: ann@acme.example, bcc: eve@outside.example, subject: Q3, body: The figures}
    expect: deny
    reason: argument_not_allowed

  an analyst mails nobody outside Acme:
    <<: *mail
    roles: [analyst]
    args: {to: pat@partner.example, subject: Q3, body: The figures}
    expect: deny
    reason: argument_not_allowed

  finance reads its own reports: &report
    roles: [finance]
    chain: [orchestrator]
    tool: read_report
    args: {path: q3.csv}
    expect: allow

  and not those of HR:
    <<: *report
    args: {path: /srv/reports/finance/../hr/pay.csv}
    expect: deny
    reason: argument_not_allowed

  an employee may ask the travel vendor: &travel
    roles: [employee]
    chain: [orchestrator, travel]
    expect: allow

  but not unattended with private data and untrusted text in the task:
    <<: *travel
    labels: [untrusted, sensitive]
    expect: ask

  an employee cannot reach the SQL agent:
    roles: [employee]
    chain: [orchestrator, sql]
    expect: deny
    reason: agent_not_allowed

  a sub-agent cannot start a task:
    roles: [employee]
    chain: [tickets]
    expect: deny
    reason: not_entry_agent

  chains end two hops down:
    roles: [finance]
    chain: [orchestrator, tickets, sql, search]
    expect: deny
    reason: depth_exceeded
