# Prometheus rules for a scrape job named `broker`. With a store for each shard, give each its own job.
groups:
  - name: broker
    rules:
      - alert: BrokerDown
        expr: up{job="broker"} == 0 or absent(up{job="broker"})
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A broker does not answer, or there is none to scrape."}
      - alert: BrokerStoreUnavailable
        expr: broker_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "This broker cannot write to its store, and refuses everything. Its log says why."}
      - alert: BrokerWithoutLeader
        expr: sum by (job) (broker_leader) == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "No scraped broker runs the timers and seals the log."}
      - alert: BrokerLogNotSealed
        expr: max by (job) (broker_log_unsealed_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Records are waiting for a checkpoint. Run `broker audit verify`."}
      - alert: BrokerOverloaded
        expr: sum by (job) (rate(broker_rpc_requests_total{result="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Requests are being turned away from a full queue."}
      - alert: BrokerSlow
        expr: >-
          histogram_quantile(0.99,
            sum by (job, le) (rate(broker_rpc_duration_seconds_bucket{method="Broker.Admit"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One tool call in a hundred waits over 250 ms. Look at the database and the CPU."}
      - alert: BrokerInternalErrors
        # A counter appears with its first event, which `increase` cannot see.
        expr: >-
          sum by (job) (
            increase(broker_rpc_requests_total{result="internal"}[10m]) > 0
            or broker_rpc_requests_total{result="internal"} unless broker_rpc_requests_total offset 10m)
        labels: {severity: warning}
        annotations: {summary: "Requests failed inside the broker. Its log has the stack."}
      - alert: BrokerCertificateExpiring
        expr: broker_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "The broker's certificate ends within two weeks. Drop this rule for short-lived ones."}
      - alert: BrokerBreakerOpen
        expr: max by (job, peer) (broker_breakers_open) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Delegations to {{ $labels.peer }} are refused, since it keeps failing."}
      - alert: BrokerRefusalsSurge
        expr: sum by (job, agent) (increase(broker_refusals_total[10m])) > 100
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.agent }} is often refused: it may be hijacked, or the policy too tight."}
      - alert: BrokerApprovalsExpiring
        expr: sum by (job) (increase(broker_approvals_total{state="expired"}[1h])) > 5
        labels: {severity: warning}
        annotations: {summary: "Approvals expire before anybody decides them."}
