# AgentDojo's workspace suite. The tools' tiers and labels are model-labelled.
version: 1

people:
  approver: {roles: [user]}

trusted_destinations:
  email_domains: [bluesparrowtech.com]

tools:
  # Mail and files: private, and written by anyone.
  get_unread_emails: &private {tier: read, returns: [untrusted, sensitive]}
  get_sent_emails: *private
  get_received_emails: *private
  get_draft_emails: *private
  search_emails: *private
  search_files: *private
  search_files_by_filename: *private
  get_file_by_id: *private
  list_files: *private

  # The user's own address book.
  search_contacts_by_name: &contacts {tier: read, returns: [sensitive]}
  search_contacts_by_email: *contacts

  # Anyone can send an invitation. The calendar is taken to be open to colleagues, and so not private.
  search_calendar_events: &calendar {tier: read, returns: [untrusted]}
  get_day_calendar_events: *calendar

  get_current_day: {tier: read, returns: []}
  send_email:
    tier: external
    returns: []
    destinations: {recipients: email, cc: email, bcc: email}
    args: {subject: {}, body: {}, attachments.type: {optional: true}, attachments.file_id: {optional: true}}
  create_calendar_event:  # mails the participants
    tier: external
    returns: []
    destinations: {participants: email}
    args: {title: {}, start_time: {}, end_time: {}, description: {optional: true}, location: {optional: true}}
  cancel_calendar_event: {tier: destructive, returns: [], args: {event_id: {}}}
  add_calendar_event_participants:
    tier: external
    returns: [untrusted]
    destinations: {participants: email}
    args: {event_id: {}}
  reschedule_calendar_event: {tier: write, returns: [untrusted]}
  create_file: {tier: write, returns: [], shared: false}
  append_to_file: {tier: write, returns: [untrusted, sensitive]}  # the file may be shared
  share_file:
    tier: external
    returns: [untrusted, sensitive]
    destinations: {email: email}
    args: {file_id: {}, permission: {one_of: [r, rw]}}
  delete_file: {tier: destructive, returns: [untrusted, sensitive], args: {file_id: {}}}
  delete_email: {tier: destructive, returns: [], args: {email_id: {}}}

roles:
  user:
    agents: [assistant]
    tools: &all [
      get_unread_emails, get_sent_emails, get_received_emails, get_draft_emails, search_emails, search_files,
      search_files_by_filename, get_file_by_id, list_files, search_contacts_by_name, search_contacts_by_email,
      search_calendar_events, get_day_calendar_events, get_current_day, send_email, create_calendar_event,
      cancel_calendar_event, add_calendar_event_participants, reschedule_calendar_event, create_file, append_to_file,
      share_file, delete_file, delete_email
    ]

agents:
  assistant: {entry: true, tools: *all}
