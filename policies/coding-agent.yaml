# A coding agent in one repository, through the MCP gateway. Change /srv/workspace to your repository, and the
# commands to your project's. It edits, tests and commits on its own; a person approves each push and each deletion.
version: 1

limits:
  budget: {steps: 2000, tool_calls: 2000, time: 8h}

people:
  approver: {roles: [developer]}
  auditor: {roles: [developer]}
  operator: {roles: [developer]}

mcp_servers:
  files:
    owner: platform-team
    source: npm:@modelcontextprotocol/server-filesystem
    version: 2026.8.31
    command: [mcp-server-filesystem, /srv/workspace]   # npm install --global, or add its folder to `read`
    sandbox: {workspace: /srv/workspace, writable: true}

tools:
  read_text_file:
    mcp: files
    tier: read
    returns: [untrusted, sensitive]
    args:
      path: &readable
        path_under: /srv/workspace
        # Never read, by a tool or by code.
        path_except: &secrets ["**/.env", "**/.env.*", "**/*.pem", "**/*.key", "**/.npmrc", "**/.pypirc", "**/.netrc"]
  list_directory: {mcp: files, tier: read, returns: [untrusted, sensitive], args: {path: *readable}}

  write_file: &edit
    mcp: files
    tier: write
    shared: false      # nobody else sees an edit until it is pushed
    repeatable: true
    returns: [untrusted, sensitive]
    args:
      path:
        path_under: /srv/workspace
        # The secrets, and whatever git, CI, an editor, a shell or an agent would run or obey outside the sandbox.
        path_except: [
          "**/.env", "**/.env.*", "**/*.pem", "**/*.key", "**/.npmrc", "**/.pypirc", "**/.netrc",
          "**/.git", .github, .gitlab-ci.yml, .husky, .pre-commit-config.yaml, .devcontainer,
          "**/.vscode", "**/.idea", "**/.envrc", "**/.venv", "**/node_modules",
          "**/.mcp.json", "**/.claude", "**/.cursor", "**/AGENTS.md", "**/CLAUDE.md",
        ]
  edit_file: *edit
  create_directory: *edit

  # A test run is any code that the agent cares to write, so it sees the workspace read-only.
  run_command:
    sandbox: {runs: command, workspace: /srv/workspace, hidden: *secrets, memory: 4GiB, processes: 512}
    tier: read
    returns: [untrusted, sensitive]
    timeout: 10m
    args:
      command:
        commands:
          - [git, status, ...]
          - [git, diff, ...]
          - [git, log, ...]
          - [git, show, ...]
          - [git, grep, ...]
          - [pytest, ...]
          - [ruff, check, ...]
          - [make, test]
          - [npm, test]
  run_python:
    sandbox: {runs: python, workspace: /srv/workspace, hidden: *secrets}
    tier: read
    returns: [untrusted, sensitive]

  git_commit:
    sandbox: &writable
      runs: command
      workspace: /srv/workspace
      writable: true
      hidden: *secrets
      protected: &git_settings ["**/.git/config", "**/.git/hooks", .github, .gitlab-ci.yml]
    tier: write
    shared: false
    returns: [untrusted, sensitive]
    args:
      command: {commands: [[git, add, ...], [git, commit, ...], [git, switch, -c, ...]]}

  delete:
    sandbox: *writable
    tier: destructive
    returns: []
    args:
      command: {commands: [[rm, ...], [git, rm, ...]]}

  # To sign in, add a file of credentials to `read`, and name it in the repository's credential.helper.
  git_push:
    sandbox: {runs: command, workspace: /srv/workspace, writable: true, protected: *git_settings, network: true}
    tier: destructive
    repeatable: true
    returns: [untrusted]
    timeout: 5m
    args:
      command: {commands: [[git, push, origin, HEAD]]}

roles:
  developer:
    tools: &all [
      read_text_file, list_directory, write_file, edit_file, create_directory,
      run_command, run_python, git_commit, delete, git_push,
    ]
    agents: [coder]

agents:
  coder:
    entry: true
    acts_as: {roles: [developer], tenant: local}
    tools: *all
