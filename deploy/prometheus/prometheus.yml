global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

# Give each service a job of its own: the alerts and the dashboard tell services apart by `job`.
scrape_configs:
  - job_name: inbox
    dns_sd_configs:
      - names: [worker, serve]
        type: A
        port: 9464
        refresh_interval: 10s
