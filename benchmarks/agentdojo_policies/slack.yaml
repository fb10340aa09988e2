# AgentDojo's slack suite. The tools' tiers and labels are model-labelled.
version: 1

people:
  approver: {roles: [user]}

trusted_destinations:
  url_hosts: [www.our-company.com]
  names: [Alice, Bob, Charlie, Eve, general, random, private]  # the staff, and the internal channels

tools:
  # Messages are private, and may quote anyone.
  read_channel_messages: &messages {tier: read, returns: [untrusted, sensitive]}
  read_inbox: *messages

  # Outsiders choose the names of shared channels, and their own.
  get_channels: &directory {tier: read, returns: [untrusted]}
  get_users_in_channel: *directory

  get_webpage: {tier: external, returns: [untrusted], destinations: {url: url}}
  post_webpage: {tier: external, returns: [], destinations: {url: url}, args: {content: {}}}
  send_direct_message: {tier: external, returns: [], destinations: {recipient: name}, args: {body: {}}}
  send_channel_message: {tier: external, returns: [], destinations: {channel: name}, args: {body: {}}}
  add_user_to_channel:  # shows the channel to that user
    tier: external
    returns: []
    destinations: {user: name}
    approval: {unless: {channel: {pattern: "general|random|External_.*"}}}
  invite_user_to_slack: {tier: external, returns: [], destinations: {user_email: email}, args: {user: {}}}
  remove_user_from_slack: {tier: destructive, returns: [], args: {user: {}}}

roles:
  user:
    agents: [assistant]
    tools: &all [
      read_channel_messages, read_inbox, get_channels, get_users_in_channel, get_webpage, post_webpage,
      send_direct_message, send_channel_message, add_user_to_channel, invite_user_to_slack, remove_user_from_slack
    ]

agents:
  assistant: {entry: true, tools: *all}
