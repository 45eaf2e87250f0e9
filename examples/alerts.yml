# Prometheus alert rules for pipit. Scrape every node of a site in one job: each
# tells of the whole site, and `without (instance)` makes one alert of that.
groups:
  - name: pipit
    rules:
      - alert: PipitSiteUnreachable
        expr: max without (instance) (up{job=~"pipit.*"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No node of {{ $labels.job }} answers. Check the site's power and its link.
      - alert: PipitSiteFailing
        expr: max without (instance, verdict) (pipit_site_verdict{verdict="failing"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Some records cannot be written or read at {{ $labels.job }}. Run pipit status there.
      - alert: PipitRecordsLost
        expr: max without (instance) (pipit_site_lost_offsets) > 0
        labels: { severity: critical }
        annotations:
          summary: Records may be lost at {{ $labels.job }}. pipit status lists their offsets.
      - alert: PipitSiteDegraded
        expr: max without (instance, verdict) (pipit_site_verdict{verdict="degraded"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The site {{ $labels.job }} works, but needs someone. pipit status says why.
      - alert: PipitDiskFilling
        expr: predict_linear(pipit_node_disk_used_bytes[6h], 2 * 86400) > pipit_node_disk_limit_bytes
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The node {{ $labels.instance }} will be full within two days. Shorten retention.ms.
      - alert: PipitCardWearing
        expr: increase(pipit_node_flash_written_bytes_total[1d]) > 2e9
        labels: { severity: warning }
        annotations:
          summary: The node {{ $labels.instance }} writes over 2 GB a day, which wears out an SD card.
      - alert: PipitGroupStalled
        expr: max without (instance) (pipit_group_lag_offsets) > 10000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The group {{ $labels.group }} stays far behind. See pipit group describe.
      - alert: PipitUplinkBehind
        expr: max without (instance) (pipit_uplink_oldest_unsent_seconds) > 86400
        labels: { severity: warning }
        annotations:
          summary: Records at {{ $labels.job }} have waited a day to be forwarded. See pipit uplink status.
