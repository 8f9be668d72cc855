"""Alerts to Slack, PagerDuty and webhooks. See docs/alerts.md."""
