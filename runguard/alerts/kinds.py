"""The kinds of channel. To add one, write a module with a `Kind`, and list it here."""

from runguard.alerts import pagerduty, slack, webhook

KINDS = {kind.name: kind for kind in (slack.KIND, pagerduty.KIND, webhook.KIND)}
