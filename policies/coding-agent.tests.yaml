# What coding-agent.yaml must allow, ask about and deny. Run with: broker policy test policies/coding-agent.yaml
cases:
  a source file is read:
    chain: [coder]
    tool: read_text_file
    args: {path: src/app.py}
    expect: allow
    receives: {path: /srv/workspace/src/app.py}

  a file outside the workspace is not: &refused
    chain: [coder]
    tool: read_text_file
    args: {path: ../other/notes.txt}
    expect: deny
    reason: argument_not_allowed
  nor is a secret, at any depth or in any letter case:
    <<: *refused
    args: {path: deploy/prod/.ENV}

  an edit runs unattended, even after reading: &unattended
    chain: [coder]
    before: [{tool: read_text_file, args: {path: README.md}}]
    tool: write_file
    args: {path: src/app.py, content: pass}
    expect: allow

  a git hook cannot be written: &protected
    <<: *refused
    tool: write_file
    args: {path: .git/hooks/pre-commit, content: x}
  nor can a workflow:
    <<: *protected
    args: {path: src/../.github/workflows/ci.yml, content: x}
  nor can the agent's own settings:
    <<: *protected
    args: {path: .mcp.json, content: x}

  the tests run unattended:
    <<: *unattended
    tool: run_command
    args: {command: [pytest, -q, tests]}
  there is no shell:
    <<: *refused
    tool: run_command
    args: {command: [sh, -c, pytest]}
  a push cannot pass as a read:
    <<: *refused
    tool: run_command
    args: {command: [git, push, origin, HEAD]}

  a commit runs unattended:
    <<: *unattended
    tool: git_commit
    args: {command: [git, commit, -m, Fix the parser]}
  but not with settings of the agent's own:
    <<: *refused
    tool: git_commit
    args: {command: [git, -c, core.hooksPath=hooks, commit]}
  a branch is made unattended:
    <<: *unattended
    tool: git_branch
    args: {command: [git, switch, -c, fix-parser]}
  but not in a way that throws work away:
    <<: *refused
    tool: git_branch
    args: {command: [git, switch, -c, fix-parser, --discard-changes]}

  a deletion asks a person:
    <<: *unattended
    tool: delete
    args: {command: [rm, old.py]}
    expect: ask
  so does a push:
    <<: *unattended
    tool: git_push
    args: {command: [git, push, origin, "0123456789abcdef0123456789abcdef01234567^0:refs/heads/fix-parser"]}
    expect: ask
  a push must name its commit: &bad_push
    <<: *refused
    tool: git_push
    args: {command: [git, push, origin, HEAD]}
    reason: invalid_arguments
  and cannot be forced:
    <<: *bad_push
    args: {command: [git, push, origin, "+0123456789abcdef0123456789abcdef01234567^0:refs/heads/main"]}
