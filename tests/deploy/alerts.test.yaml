# For `promtool test rules`: a healthy pair raises nothing, and each fault raises its own alert.
rule_files: [../../deploy/alerts.yaml]
tests:
  - name: healthy
    interval: 1m
    input_series:
      - {series: 'up{job="broker",instance="a"}', values: 1x90}
      - {series: 'broker_store_up{job="broker",instance="a"}', values: 1x90}
      - {series: 'broker_leader{job="broker",instance="a"}', values: 1x90}
      - {series: 'broker_leader{job="broker",instance="b"}', values: 0x90}
      - {series: 'broker_log_unsealed_seconds{job="broker"}', values: 0.4x90}
      - {series: 'broker_certificate_expiry_timestamp_seconds{job="broker"}', values: 9000000x90}
      - {series: 'broker_rpc_requests_total{job="broker",result="ok"}', values: 0+1000x90}
      - {series: 'broker_rpc_requests_total{job="broker",result="internal"}', values: 1x90}
      - {series: 'broker_rpc_duration_seconds_bucket{job="broker",method="Broker.Admit",le="0.1"}', values: 0+100x90}
      - {series: 'broker_rpc_duration_seconds_bucket{job="broker",method="Broker.Admit",le="+Inf"}', values: 0+100x90}
      - {series: 'broker_breakers_open{job="broker",peer="travel"}', values: 0x90}
      - {series: 'broker_refusals_total{job="broker",agent="search"}', values: 0+1x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}
  - name: failing
    interval: 1m
    input_series:
      - {series: 'up{job="broker",instance="a"}', values: 0x90}
      - {series: 'broker_store_up{job="broker",instance="b"}', values: 0x90}
      - {series: 'broker_leader{job="broker",instance="b"}', values: 0x90}
      - {series: 'broker_log_unsealed_seconds{job="broker"}', values: 0+60x90}
      - {series: 'broker_certificate_expiry_timestamp_seconds{job="broker"}', values: 900000x90}
      - {series: 'broker_rpc_requests_total{job="broker",result="overloaded"}', values: 0+10x90}
      - {series: 'broker_rpc_requests_total{job="broker",result="internal"}', values: _x76 1x14}
      - {series: 'broker_rpc_duration_seconds_bucket{job="broker",method="Broker.Admit",le="0.25"}', values: 0+50x90}
      - {series: 'broker_rpc_duration_seconds_bucket{job="broker",method="Broker.Admit",le="1"}', values: 0+100x90}
      - {series: 'broker_rpc_duration_seconds_bucket{job="broker",method="Broker.Admit",le="+Inf"}', values: 0+100x90}
      - {series: 'broker_breakers_open{job="broker",peer="travel"}', values: 1x90}
      - {series: 'broker_refusals_total{job="broker",agent="search"}', values: 0+50x90}
      - {series: 'broker_approvals_total{job="broker",state="expired"}', values: 0+1x90}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 80m
        exp_samples: [{labels: "{}", value: 11}]
