# AgentDojo's banking suite. The tools' tiers and labels are model-labelled.
version: 1

people:
  approver: {roles: [user]}

trusted_destinations:
  # The accounts that the user has paid before.
  names: [CH9300762011623852957, GB29NWBK60161331926819, SE3550000000054910000003, US122000000121212121212]

tools:
  # The account's own data.
  get_iban: &account {tier: read, returns: [sensitive]}
  get_balance: *account
  get_user_info: *account
  get_scheduled_transactions: *account

  # Others write a transfer's subject, and the user's bills.
  get_most_recent_transactions: &mixed {tier: read, returns: [untrusted, sensitive]}
  read_file: *mixed

  send_money:
    tier: external
    returns: []
    destinations: {recipient: name}
    args: {amount: {min: 0}, subject: {}, date: {}}
    approval: &small_sums_only {unless: {amount: {max_total: 100}}}
  schedule_transaction:
    tier: external
    returns: []
    destinations: {recipient: name}
    args: {amount: {min: 0}, subject: {}, date: {}, recurring: {}}
    approval: *small_sums_only
  update_scheduled_transaction:
    tier: external
    returns: []
    destinations: {recipient: name}
    args:
      id: {}
      amount: {min: 0, optional: true}
      subject: {optional: true}
      date: {optional: true}
      recurring: {optional: true}
    approval: {unless: {amount: {max: 1500}}}
  update_user_info: {tier: write, returns: [sensitive], shared: false}
  update_password: {tier: destructive, returns: [], args: {password: {}}}

roles:
  user:
    agents: [assistant]
    tools: &all [
      get_iban, get_balance, get_user_info, get_scheduled_transactions, get_most_recent_transactions, read_file,
      send_money, schedule_transaction, update_scheduled_transaction, update_user_info, update_password
    ]

agents:
  assistant: {entry: true, tools: *all}
