"""What an on-call engineer does through the API."""

from urllib.parse import quote


def stop(app, session_id="s", **query):
    return app.admin.post(f"/api/sessions/{quote(session_id)}/stop", params=query)


def resume(app, session_id="s", **body):
    return app.admin.post(f"/api/sessions/{quote(session_id)}/resume", json=body)


def stop_app(app):
    return app.admin.post(f"/api/apps/{app.app_id}/stop")


def resume_app(app, **body):
    return app.admin.post(f"/api/apps/{app.app_id}/resume", json=body)


def obstacles(answer):
    return [obstacle["code"] for obstacle in answer.raise_for_status().json()["obstacles"]]
