# A configuration of envoyproxy/ratelimit, for `pegel import envoy`.

domain: shop
descriptors:
  - key: remote_address
    rate_limit: { unit: minute, requests_per_unit: 3 }

  # The office has no limit.
  - key: remote_address
    value: 192.0.2.10

  - key: message_type
    value: marketing
    descriptors:
      - key: to_number
        rate_limit: { name: marketing, unit: day, requests_per_unit: 2 }

  - key: file
    value: reports/*
    share_threshold: true
    rate_limit: { unit: hour, requests_per_unit: 2 }
