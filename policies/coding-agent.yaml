# A coding agent in one repository, through the MCP gateway. Change /srv/workspace to your repository, and the
# commands to your project's. It edits, tests and commits on its own; a person approves each push and each deletion.
# docs/sandbox.md says how to set it up, and what it does not cover.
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
    sandbox:
      runs: command
      workspace: /srv/workspace
      hidden: *secrets
      memory: 4GiB
      processes: 512
      env: {RUFF_CACHE_DIR: /tmp/ruff, PYTEST_ADDOPTS: -o cache_dir=/tmp/pytest}   # caches need a place to write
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

  git_commit: &git
    sandbox: &writable
      runs: command
      workspace: /srv/workspace
      writable: true
      hidden: *secrets
      protected: [
        "**/.git/config", "**/.git/config.worktree", "**/.git/commondir", "**/.git/hooks", "**/.git/modules",
        .github, .gitlab-ci.yml, .husky, .pre-commit-config.yaml, .devcontainer,
        "**/.vscode", "**/.idea", "**/.envrc", "**/.venv", "**/node_modules",
        "**/.mcp.json", "**/.claude", "**/.cursor", "**/AGENTS.md", "**/CLAUDE.md",
      ]
      env:
        GIT_AUTHOR_NAME: Coding agent
        GIT_AUTHOR_EMAIL: agent@localhost
        GIT_COMMITTER_NAME: Coding agent
        GIT_COMMITTER_EMAIL: agent@localhost
        # Hooks are off: one that runs the tests would run the agent's code here, where it can write or push.
        GIT_CONFIG_COUNT: "1"
        GIT_CONFIG_KEY_0: core.hooksPath
        GIT_CONFIG_VALUE_0: /dev/null
    tier: write
    shared: false
    returns: [untrusted, sensitive]
    args:
      command: {commands: [[git, add, ...], [git, commit, ...]]}
  git_branch:
    <<: *git
    args:
      # Only a name: further options could throw away work that is not committed.
      command: {commands: [[git, switch, -c, ...]], max_items: 4}

  delete:
    sandbox: *writable
    tier: destructive
    returns: [untrusted, sensitive]
    args:
      command: {commands: [[rm, ...], [git, rm, ...]]}

  # To sign in, add a file of credentials to `read`, and name it in the repository's credential.helper.
  git_push:
    sandbox: {<<: *writable, network: true}
    tier: destructive
    repeatable: true
    returns: [untrusted]
    timeout: 5m
    args:
      command: {commands: [[git, push, origin, ...]]}
    # It names the commit, so that an approval does not cover later ones. With ^0, no branch can pose as that hash.
    schema:
      type: object
      required: [command]
      properties:
        command:
          type: array
          description: 'As ["git", "push", "origin", "<full commit hash>^0:refs/heads/<branch>"].'
          items: {type: string, pattern: '^(git|push|origin|[0-9a-f]{40,64}\^0:refs/heads/[A-Za-z0-9_./-]+)$'}
          contains: {pattern: ':'}
          minItems: 4
          maxItems: 4

roles:
  developer:
    tools: &all [
      read_text_file, list_directory, write_file, edit_file, create_directory,
      run_command, run_python, git_commit, git_branch, delete, git_push,
    ]
    agents: [coder]

agents:
  coder:
    entry: true
    acts_as: {roles: [developer], tenant: local}
    tools: *all
