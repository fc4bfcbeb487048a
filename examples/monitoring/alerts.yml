# Alert rules for Prometheus. They expect the scrape job to be named `pegel`.
groups:
  - name: pegel
    rules:
      - alert: PegelDown
        expr: up{job="pegel"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
      - alert: PegelStoreDown
        expr: pegel_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has no store: it counts alone, and answers 503 where money is needed"
      - alert: PegelPolicyNotReloaded
        expr: pegel_policy_current == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} runs on an older policy; its log says why"
      - alert: PegelUpstreamErrors
        expr: sum(rate(pegel_responses_total{class="5xx"}[5m])) / sum(rate(pegel_responses_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of admitted requests end in a 5xx"
      - alert: PegelManyRefusals
        expr: sum(rate(pegel_requests_total{outcome="refused"}[10m])) / sum(rate(pegel_requests_total[10m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are refused"
      - alert: PegelManyLockouts
        expr: sum by (limit) (increase(pegel_lockouts_total[15m])) > 50
        labels: { severity: warning }
        annotations:
          summary: "Many lockouts on {{ $labels.limit }}: someone may be guessing passwords"
      - alert: PegelWebhooksFailing
        expr: min(pegel_webhooks_pending) > 0 and on () sum(increase(pegel_webhooks_total{result="failed"}[1h])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Webhook events are waiting, and their receiver does not take them"
      - alert: PegelAccessLogLosesLines
        expr: increase(pegel_access_log_dropped_lines_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot write all of its access log"
