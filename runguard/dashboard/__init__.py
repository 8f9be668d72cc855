"""The dashboard: server-rendered pages for the people who run agents. See docs/incidents.md."""
