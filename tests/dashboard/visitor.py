"""A browser without JavaScript: it reads pages, and sends their forms as they stand."""

from html.parser import HTMLParser

import httpx

_VOID = {"input", "meta", "link", "img"}


class Element:
    def __init__(self, tag, attributes=()):
        self.tag = tag
        self.attributes = dict(attributes)
        self.children = []

    def __getitem__(self, name):
        return self.attributes[name]

    @property
    def raw_text(self):
        return "".join(child if isinstance(child, str) else child.raw_text for child in self.children)

    @property
    def text(self):
        return " ".join(self.raw_text.split())

    def walk(self):
        for child in self.children:
            if isinstance(child, Element):
                yield child
                yield from child.walk()

    def all(self, name):
        """By tag, or by `.class`."""
        return [
            e
            for e in self.walk()
            if name in (e.tag, *(f".{c}" for c in e.attributes.get("class", "").split()))
        ]

    def texts(self, name):
        return [element.text for element in self.all(name)]

    def link(self, text):
        return next(anchor["href"] for anchor in self.all("a") if anchor.text == text)

    def form(self, button):
        return next(form for form in self.all("form") if button in form.texts("button"))

    def values(self):
        values = {field["name"]: field.raw_text.replace("\n", "\r\n") for field in self.all("textarea")}
        for field in self.all("input"):
            if field.attributes.get("type") not in ("checkbox", "radio"):
                values[field["name"]] = field.attributes.get("value", "")
            elif "checked" in field.attributes:
                values[field["name"]] = field.attributes.get("value", "on")
        for field in self.all("select"):
            options = field.all("option")
            values[field["name"]] = next((o for o in options if "selected" in o.attributes), options[0])[
                "value"
            ]
        return values


class Page(Element):
    def __init__(self, response):
        super().__init__("page")
        self.response, self.status, self.url = response, response.status_code, response.url
        _Parser(self).feed(response.text)

    @property
    def stats(self):
        return {stat.all("dt")[0].text: stat.all("b")[0].text for stat in self.all(".stats")[0].all("div")}


class _Parser(HTMLParser):
    def __init__(self, root):
        super().__init__()
        self._open = [root]

    def handle_starttag(self, tag, attributes):
        element = Element(tag, attributes)
        self._open[-1].children.append(element)
        if tag not in _VOID:
            self._open.append(element)

    def handle_endtag(self, tag):
        assert self._open.pop().tag == tag, f"</{tag}> closes another element"

    def handle_data(self, data):
        self._open[-1].children.append(data)


class Visitor:
    def __init__(self, url):
        self.http = httpx.Client(
            base_url=url, follow_redirects=True, timeout=60, trust_env=False, verify=False
        )

    def open(self, path, **query):
        return Page(self.http.get(path, params=query or None))

    def submit(self, page, button, changes=()):
        return self.send(page.form(button), changes)

    def send(self, form, changes=()):
        return Page(self.http.post(form["action"], data=form.values() | dict(changes)))

    def post(self, path, **fields):
        """With a valid token, to a path that no form of this visitor's leads to."""
        token = self.open("/apps").form("Sign out").values()
        return Page(self.http.post(path, data=token | fields))

    def sign_in(self, key, path="/"):
        return self.submit(self.open(path), "Sign in", {"key": key})


def policy_of(app):
    return app.admin.get(f"/api/apps/{app.app_id}/policy").json()
