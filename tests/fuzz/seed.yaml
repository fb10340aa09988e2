# The keys that the other policies among the seeds leave out.
version: 1
trifecta: deny
breaker: {failures: 3, window: 10, failures_in_window: 5, reset_after: 1m 30s}
limits: {max_lifetime: 2h, task_rate: 5/30s, max_repeats: 4}
trusted_destinations: {names: ["#general"], url_hosts: ["*.acme.example", "localhost:8443"]}
mcp_servers:
  files: {owner: platform, source: "npm:files", version: "1.0", command: [files, /srv/notes]}
tools:
  read_file: {mcp: files, tier: read, returns: [sensitive], args: {path: {path_under: /srv/notes, path_except: ["**/.env"]}}}
  run_python: {sandbox: {runs: python, memory: 512MiB}, tier: read, returns: [], timeout: 20s}
  run_sql:
    tier: read
    returns: [sensitive]
    inject: {tenant: user.tenant}
    sql:
      dialect: postgres
      schema: {sales: {orders: {order_id: INT, region: TEXT, amount: "DECIMAL(9, 2)"}}}
      tenant_columns: {sales.orders: tenant_id}
  order:
    tier: external
    returns: []
    rate: 60/h
    channels: [web]
    secret: {env: SHOP_KEY}
    redact: [card.number]
    max_result_bytes: 1000
    max_total: {lines.price: 99.5}
    destinations: {shop: name}
    args: {lines: {max_items: 3}, shop: {pattern: "[a-z]+"}, argv: {commands: [[git, log, ...]], optional: true}}
    approval: {reviewers: 2, expires: 5m, unless: {lines.price: {max: 5, max_total: 10}}}
    result: {anyOf: [{type: "null"}, {type: array, prefixItems: [{const: 1}], uniqueItems: true}]}
    schema:
      type: object
      $defs:
        line: {type: object, properties: {price: {type: number, multipleOf: 0.5, default: 1}, more: {$ref: "#/$defs/line"}}}
      properties:
        lines: {type: array, items: {$ref: "#/$defs/line"}}
        shop: {type: string, pattern: "^a", format: hostname}
        argv: {allOf: [{type: array}], not: {maxItems: 0}}
        card: {type: object, patternProperties: {"^n": {type: string}}, dependentRequired: {number: [name]}}
rules:
  small: {tools: [order], agents: [buyer], roles: [clerk], args: {lines.price: {max: 10}}, then: ask, mode: shadow}
roles:
  clerk:
    tools: [order, read_file, run_python, {run_sql: {query: {tables: {sales.orders: [order_id, region]}}}}]
    agents: [buyer, judge, travel]
agents:
  buyer:
    entry: true
    identity: {issuer: "https://localhost", subject: buyer}
    acts_as: {roles: [clerk], tenant: 42}
    channel: web
    limits: {max_depth: 1, budget: {cost_usd: 0.5}}
    tools: [order, run_sql, read_file, run_python]
    delegates_to: [judge, travel]
  judge: {isolated: true, identity: "spiffe://broker.local/judge", timeout: 1m, budget: {steps: 2}, result: {enum: [1, 2]}}
  travel:
    remote:
      owner: travel
      card: https://localhost
      keys: keys.json
      strict: true
      price_usd: 0.02
      binding: GRPC
      version: "1.0"
      endpoint: localhost:1
      credential: {bearer_env: TRAVEL_TOKEN}
    skills: [search]
    approval: always
