"""The Provider keys page, and the expiry on the pages of keys."""

KEY = "made-up-Qx7vTb2LmN9pRs4WzK8yHc3"
PAGE = "/account/provider-keys"


def test_a_key_is_stored_and_removed_and_no_page_holds_it(app, admin):
    refused = admin.submit(admin.open(PAGE), "Store key", {"provider_key": f"{KEY} x"})
    assert (refused.status, "Key: paste" in refused.text) == (422, True)
    stored = admin.submit(refused, "Store key", {"upstream": "gemini", "provider_key": KEY})
    assert stored.texts("td")[0] == "gemini"
    expired = admin.http.post(PAGE, data={"csrf": "old", "upstream": "openai", "provider_key": KEY})
    assert (expired.status_code, "openai" in expired.text) == (403, True)
    assert KEY not in refused.response.text + stored.response.text + expired.text
    assert "No provider keys yet" in admin.submit(stored, "Remove").text


def test_a_key_is_given_an_expiry_on_its_page(server, admin):
    for path in ("/apps/shop/keys", "/team"):
        refused = admin.submit(admin.open(path), "Create key", {"name": "Pilot", "expires_at": "01/02/2999"})
        assert "Expires: it is ambiguous" in refused.text
        assert admin.submit(refused, "Create key", {"expires_at": "1 hour"}).status == 200
        server.clock.advance(3601)
        assert "Expired" in admin.open(path).texts("tr")[-1]
